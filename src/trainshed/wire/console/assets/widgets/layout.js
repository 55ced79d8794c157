// The cards, lists and tables that pages are made of. They know nothing of jobs.

import { h } from "../dom.js";
import { icon } from "./icons.js";

export const card = (title, ...content) => h("section.card", { "data-key": title }, h("h2", title), content);

/** Returns a small card that shows one value. `value` is an element. */
export const valueCard = (title, value) => h("div.card", h("span", title), value);

/** Returns what is shown in place of a list that has no items. */
export const empty = (title, ...advice) => h("div.empty", h("h2", title), advice);

/** Returns what stands in a table's cell that has no value. */
export const dash = () => h("span.muted", "–");

export const command = (text) => h("pre.command", text);

export const notice = (content) => h("p.notice", icon("info"), content);

/** Returns the service's notices, each across the whole page. */
export const noticeBanners = (notices) => notices.map((text) => notice(h("span", withCode(text))));

/** Returns a card that lists the service's notices, or null if there are none. */
export function noticesCard(notices) {
  if (!notices.length) return null;
  const items = notices.map((text) => h("li", withCode(text)));
  return card("Notices", h("ul.notices", items));
}

/** Returns the line of short facts under a page's title. A fact that is false or empty is left out. */
export function factsLine(...facts) {
  const spans = facts.filter(Boolean).map((fact) => h("span", fact));
  return h("p.facts", spans);
}

/** Returns a list of names and values. A pair whose value is null, undefined or false is left out. */
export function pairs(entries) {
  const given = [...entries].filter(([, value]) => value != null && value !== false);
  const rows = given.map(([name, value]) => h("div", h("dt", name), h("dd", value)));
  return h("dl.pairs", rows);
}

/** Returns pairs whose values are in a fixed-width font. */
export const codePairs = (entries) => h("div.code", pairs(entries));

/** Returns pairs with each value below its name, for long values such as paths. */
export const stackedPairs = (entries) => h("div.stacked", pairs(entries));

/** Returns a box that scrolls sideways, also by keyboard, if its content is too wide. */
export function scroller(label, content) {
  return h("div.scroller", { tabindex: 0, role: "region", "aria-label": label }, content);
}

/** Returns a table. `head` has the cells of its first row. */
export function table(label, head, rows) {
  return scroller(label, h("table", h("thead", h("tr", head)), h("tbody", rows)));
}

/** Returns the pieces of a text, with what is between backticks in a <code>. */
export function withCode(text) {
  return text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? h("code", piece) : piece));
}
