// The card on a failed job's page that lists what has changed since its script last worked.

import { h } from "../dom.js";
import { words } from "../format.js";
import { jobHref } from "../widgets.js";

const DIFF_CLASSES = { "+": "added", "-": "removed" };

/** `comparison` is that of the service's `why` route. */
export function changesCard({ since, changes }) {
  const heading = changes.length ? "Changed since " : "No change was found since ";
  return h("section.card.changes", { "aria-label": "Changes", "data-key": "changes" },
    h("h2", heading, h("a", { href: jobHref(since) }, since), ", the last that worked"),
    changes.length > 0 && h("ul", changes.map(({ part, text, diff }) =>
      h("li", h("span.muted", words(part)), " ", h("code", text),
        diff.length > 0 && h("pre", diff.map((line) => h("div", { class: DIFF_CLASSES[line[0]] }, line)))))));
}
