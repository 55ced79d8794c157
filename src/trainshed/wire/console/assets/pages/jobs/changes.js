// The card on a failed job's page that lists what has changed since its script last worked.

import { h } from "../../dom.js";
import { words } from "../../format.js";
import { jobHref, link } from "../../links.js";

const DIFF_CLASSES = { "+": "added", "-": "removed" };

/** Takes the `comparison` of the service's `why` route. `since` names the last job that worked. */
export function changesCard({ since, changes }) {
  const heading = changes.length ? "Changed since " : "No change was found since ";
  return h(
    "section.card.changes",
    { "aria-label": "Changes", "data-key": "changes" },
    h("h2", heading, link(jobHref(since), since), ", the last that worked"),
    changes.length > 0 && h("ul", changes.map(changeItem)),
  );
}

function changeItem({ part, text, diff }) {
  const lines = diff.map((line) => h("div", { class: DIFF_CLASSES[line[0]] }, line));
  return h("li", h("span.muted", words(part)), " ", h("code", text), lines.length > 0 && h("pre", lines));
}
