// The footer of a list that comes a page at a time.
//
// The service pages by key: an answer's `next` is the `after` of the following page. No key leads backwards,
// so each page notes its own address under that of the next one. The note lasts as long as the browser's tab.

import { withQuery } from "../api.js";
import { h } from "../dom.js";

/** The changes to a query that lead back to the list's start. */
export const FIRST_PAGE = { after: null, page: null };

/** `path` is the list's address, such as "#/jobs". `summary` says how many items there are, if that is known. */
export function pager(path, query, next, summary) {
  if (!query.after && !next) return summary && h("footer", h("span", summary));
  const number = query.after ? +query.page : 1;
  const here = withQuery(path, query);
  const following = next && withQuery(path, { ...query, after: next, page: number ? number + 1 : null });
  if (following) sessionStorage.setItem(`before ${following}`, here);
  const previous = query.after && sessionStorage.getItem(`before ${here}`);
  const first = query.after && withQuery(path, { ...query, ...FIRST_PAGE });
  return h(
    "footer",
    h("span", [number && `Page ${number}`, summary].filter(Boolean).join(" · ")),
    h(
      "div.actions",
      pageButton("First", first),
      pageButton("Previous", previous),
      pageButton("Next", following),
    ),
  );
}

function pageButton(label, href) {
  if (!href) return h("button", { disabled: true }, label);
  return h("a.button", { id: label.toLowerCase(), href }, label);
}
