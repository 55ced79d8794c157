// The jobs that are ticked for a comparison. They last while the reader pages and searches.

import { h } from "./dom.js";
import { count } from "./format.js";
import { compareHref } from "./widgets.js";

export const MAX_COMPARED = 10;

export const selected = () => JSON.parse(sessionStorage.getItem("selected") ?? "[]");
export const setSelected = (names) => sessionStorage.setItem("selected", JSON.stringify(names));

/** Returns a table's cell with the checkbox for a job. */
export function tick(name, redraw) {
  const checked = selected().includes(name);
  const onchange = () => {
    setSelected(checked ? selected().filter((each) => each !== name) : [...selected(), name]);
    redraw();
  };
  const disabled = !checked && selected().length >= MAX_COMPARED;
  return h("td.tick", h("label", h("input", { type: "checkbox", checked, disabled, onchange, "aria-label": `Compare ${name}` })));
}

export const tickHead = () => h("th.tick", h("span.unseen", "Compare"));

export function selectionBar(redraw) {
  const names = selected();
  const clear = () => {
    setSelected([]);
    redraw();
  };
  return names.length > 0 && h("div.selection", { "data-key": "selection" },
    `${count(names.length, "job")} selected${names.length >= MAX_COMPARED ? ", the most at once" : ""}`,
    h("button", { onclick: clear }, "Clear"),
    h("a.button.primary", { href: compareHref(names) }, "Compare"));
}
