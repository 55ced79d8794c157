// The dialog that asks before something is stopped, started or approved.

import { errorText, showTrouble } from "../api.js";
import { h } from "../dom.js";

/** Opens a dialog whose button `verb` runs `action`. A refusal by the service is shown in the dialog. */
export function askToConfirm({ title, text, verb, danger, action }) {
  const problem = h("p.problem", { role: "alert" });

  async function act({ currentTarget: button }) {
    button.disabled = true;
    try {
      await action();
      dialog.close();
    } catch (error) {
      problem.textContent = errorText(error);
      if (!dialog.open) showTrouble(error);
      button.disabled = false;
    }
  }

  const buttons = h(
    "div.actions",
    h("button", { onclick: () => dialog.close() }, "Cancel"),
    h("button", { class: danger ? "danger" : "primary", onclick: act }, verb),
  );
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    h("h2", title),
    h("p", text),
    problem,
    buttons,
  );
  document.body.append(dialog);
  dialog.showModal();
}
