// Checkboxes in a table that choose jobs or runs for a comparison, and the bar that opens it.
//
// A `selection` says where the choice is kept:
//   noun          is "job" or "run".
//   names()       returns the names that are ticked.
//   set(names)    stores them, and draws the page again.
//   href(names)   returns the address of their comparison.

import { h } from "../dom.js";
import { count } from "../format.js";
import { compareHref } from "../links.js";

export const MAX_COMPARED = 10;

// Ticked jobs last as long as the browser's tab, so that the reader can page and search.
export const selectedJobs = () => JSON.parse(sessionStorage.getItem("selected") ?? "[]");
export const setSelectedJobs = (names) => sessionStorage.setItem("selected", JSON.stringify(names));

export function jobSelection(redraw) {
  function set(names) {
    setSelectedJobs(names);
    redraw();
  }
  return { noun: "job", names: selectedJobs, set, href: compareHref };
}

export const tickHead = () => h("th.tick", h("span.unseen", "Compare"));

/** Returns a table's cell with the checkbox for one name. */
export function tickCell(selection, name, label = name) {
  const checked = selection.names().includes(name);
  const disabled = !checked && selection.names().length >= MAX_COMPARED;
  function onchange() {
    const others = selection.names().filter((each) => each !== name);
    selection.set(checked ? others : [...others, name]);
  }
  const input = h("input", {
    type: "checkbox",
    checked,
    disabled,
    onchange,
    "aria-label": `Compare ${label}`,
  });
  return h("td.tick", h("label", input));
}

/** Returns the bar at the bottom of the window, or null if nothing is ticked. */
export function selectionBar(selection) {
  const names = selection.names();
  if (!names.length) return null;
  const limitNote = names.length >= MAX_COMPARED ? ", the most at once" : "";
  return h(
    "div.selection",
    { "data-key": "selection" },
    `${count(names.length, selection.noun)} selected${limitNote}`,
    h("button", { onclick: () => selection.set([]) }, "Clear"),
    h("a.button.primary", { href: selection.href(names) }, "Compare"),
  );
}
