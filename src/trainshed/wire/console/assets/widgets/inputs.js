// Form controls. Each calls its `onchange` with the new value.

import { h } from "../dom.js";
import { icon } from "./icons.js";

const TYPING_PAUSE_MS = 200;

/** Returns a search field, which calls `onchange` once the reader has paused in typing. */
export function searchBox(label, value, onchange) {
  let timer;
  function oninput({ target }) {
    clearTimeout(timer);
    timer = setTimeout(() => target.isConnected && onchange(target.value), TYPING_PAUSE_MS);
  }
  const input = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value,
    oninput,
    spellcheck: "false",
  });
  return h("label.search", icon("search"), input, h("kbd", { "aria-hidden": "true" }, "/"));
}

/** Returns a drop-down list. Each of the `choices` is a value and its text. */
export function select(label, choices, chosen, onchange) {
  const options = choices.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("select", { "aria-label": label, onchange: ({ target }) => onchange(target.value) }, options);
}

export function checkbox(label, checked, onchange) {
  const input = h("input", { type: "checkbox", checked, onchange: ({ target }) => onchange(target.checked) });
  return h("label.check", input, label);
}
