// Draws the rows of a log, which wire/api/jobs/log_rows.py gives.
// A row is one line, or all the lines `first` to `line` of a progress bar, folded into its last state.

import { h } from "../dom.js";
import { withCommas } from "../format.js";
import { jobHref, link } from "../links.js";

// The CSS class for each sort of line.
const TONES = [
  ["ours", /^\[trainshed\]/],
  ["error", /^Traceback |\b(?:[\w.]*(?:Error|Exception):|ERROR\b|CRITICAL\b|FATAL\b)/],
  ["warning", /\b(?:\w*Warning:|WARN(?:ING)?\b)/],
];

export function logRow(row, href, content = row.text) {
  const start = row.text.slice(0, 300);
  const [tone] = TONES.find(([, pattern]) => pattern.test(start)) ?? [];
  const lineCount = row.line - row.first + 1;
  return h(
    "div.row",
    { class: tone },
    h("a", { href, tabindex: -1, "data-line": row.line, "aria-label": `Line ${row.line}` }),
    h("span", content, lineCount > 1 && h("em", `${withCommas(lineCount)} lines folded`)),
  );
}

/** Returns a card with the last rows of `page`, which is the end of a job's log, or null if it has none. */
export function latestOutput({ title, reference, host, page, maxRows }) {
  if (!page.rows.length) return null;
  const rows = page.rows
    .slice(-maxRows)
    .map((row) => logRow(row, jobHref(reference, "logs", { host, line: row.line })));
  return h(
    "section.card.flush",
    { "data-key": "output" },
    h("div.heading", h("h2", title), link(jobHref(reference, "logs"), "Whole log")),
    h("div.log.tail", { style: `--digits: ${String(page.total).length}` }, rows),
  );
}
