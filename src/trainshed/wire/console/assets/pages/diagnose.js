// Paste any training log, and learn why it failed.

import { errorText, post } from "../api.js";
import { h, patch } from "../dom.js";
import { bytes } from "../format.js";
import { diagnosisCard } from "../widgets/diagnosis.js";

const MAX_BYTES = 32 << 20;
const MAX_SHOWN_BYTES = 1 << 20;
const PROMPT = "Paste a log here, or drop a file.";

export default async function diagnose(route) {
  route.title = "Diagnose a log";
  await route.get(["session"]);
  const result = h("div", { "aria-live": "polite" });
  const text = h("textarea", {
    "aria-label": "Log",
    placeholder: PROMPT,
    spellcheck: "false",
    wrap: "off",
    onpaste: () => setTimeout(diagnoseInput),
    oninput: () => setOpened(null),
    onkeydown,
    ondrop,
  });
  const file = h("input", {
    type: "file",
    hidden: true,
    onchange: () => openFile(file.files[0]).then(() => (file.value = "")),
  });
  const problem = (words) => patch(result, h("p.notice", words));
  let opened = null; // The file that was opened last, until the box is edited.

  /** Remembers the file to diagnose, or for null goes back to the text in the box. */
  function setOpened(chosen) {
    opened = chosen;
    text.placeholder = chosen ? `${chosen.name} (${bytes(chosen.size)}) is not shown here.` : PROMPT;
  }

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) diagnoseInput();
  }

  function ondrop(event) {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    openFile(event.dataTransfer.files[0]);
  }

  async function showDiagnosis(log) {
    if (log.size > MAX_BYTES) {
      problem(`The log is over ${MAX_BYTES >> 20} MiB. Run trainshed why FILE, which reads any size.`);
      return;
    }
    try {
      const { diagnosis } = await post(["diagnose"], log, route.signal);
      patch(result, diagnosisCard(diagnosis, linkTo));
    } catch (error) {
      problem(errorText(error));
    }
  }

  function diagnoseInput() {
    if (opened) showDiagnosis(opened);
    else if (text.value.trim()) showDiagnosis(new Blob([text.value]));
    else problem("Paste a log first. The whole log gives the best answer.");
  }

  async function openFile(chosen) {
    const content = chosen.size <= MAX_SHOWN_BYTES ? await chosen.text() : "";
    const isText = !content.includes("\0"); // Not gzip, and not UTF-16.
    // A text area takes a lone carriage return for a new line, which would move the evidence.
    text.value = isText ? content.replace(/\r(?!\n)/g, " ") : "";
    setOpened(chosen.size <= MAX_BYTES ? chosen : null);
    await showDiagnosis(chosen);
  }

  /** Returns the attributes of a link that selects a line in the box. A file that is not shown gets none. */
  function linkTo(line) {
    if (!text.value) return {};
    function onclick(event) {
      event.preventDefault();
      selectLine(line);
    }
    return { href: "#/diagnose", onclick };
  }

  function selectLine(line) {
    const lines = text.value.split("\n");
    const start = lines.slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, 0);
    text.focus();
    text.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
    text.scrollTop = (text.scrollHeight * line) / lines.length - text.clientHeight / 2;
  }

  const about =
    "From SageMaker, CloudWatch, a notebook or a terminal. This service reads it, and keeps nothing.";
  const header = h("header.title", h("div", h("h1", "Diagnose a log"), h("p.facts", about)));
  const actions = h(
    "div.actions",
    h("button.primary", { onclick: diagnoseInput }, "Diagnose"),
    h("button", { onclick: () => file.click() }, "Open a file"),
    file,
  );
  return h("div.page.paste", header, result, text, actions);
}
