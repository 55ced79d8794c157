// The pieces that several pages share.

import { showTrouble, withQuery } from "./api.js";
import { h } from "./dom.js";
import { ago, dateTime, duration, number, words } from "./format.js";

const ICONS = {
  search: "M7 12A5 5 0 1 0 7 2a5 5 0 0 0 0 10zm3.6-1.4L14 14",
  download: "M8 2v8m-3.5-3.5L8 10l3.5-3.5M2.5 13.5h11",
  stop: "M3.5 3.5h9v9h-9z",
  rerun: "M13.5 8A5.5 5.5 0 1 1 11.8 4M12.5 1v3.5H9",
  theme: "M8 14A6 6 0 1 0 8 2a6 6 0 0 0 0 12zM8 2v12M10 3v10M12 4v8",
  leave: "M6 2.5H3v11h3M10.5 5l3 3-3 3M13 8H6.5",
  close: "M4 4l8 8M12 4l-8 8",
  alert: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.01",
  info: "M8 14A6 6 0 1 0 8 2a6 6 0 0 0 0 12zM8 7.5V11M8 5v.01",
  check: "M3 8.5l3.2 3L13 4.5",
};

export const icon = (name) => h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));
export const isLive = (job) => job.status === "in_progress" || job.status === "stopping";
// A `name` here is whatever finds a job: most often its `reference`, which is KIND/NAME where two kinds share a name.
export const jobHref = (name, tab, query) => withQuery(`#/jobs/${encodeURIComponent(name)}${tab ? `/${tab}` : ""}`, query);
export const tuningHref = (name) => `#/tuning/${encodeURIComponent(name)}`;
export const endpointHref = (name) => `#/endpoints/${encodeURIComponent(name)}`;
export const pipelineHref = (name, executionId) => `#/pipelines/${encodeURIComponent(name)}${executionId ? `/${executionId}` : ""}`;
export const compareHref = (names) => withQuery("#/compare", { jobs: names.join(",") });
export const jobLink = (name) => h("a.name", { href: jobHref(name) }, name);
export const created = (job, now) => h("time", { title: dateTime(job.created_at) }, ago(job.created_at, now));
export const elapsed = (job, now) => duration((job.ended_at ?? now) - job.created_at);

export function parentLink({ kind, name }) {
  if (kind === "tuning") return ["trial of ", h("a", { href: tuningHref(name) }, name)];
  if (kind === "endpoint") return ["replica of ", h("a", { href: endpointHref(name) }, name)];
  if (kind === "pipeline-execution") {
    const [pipeline, id] = name.split("/execution/");
    return ["step of ", h("a", { href: pipelineHref(pipeline, id) }, `${pipeline} ${id}`)];
  }
  return `part of ${name}`;
}

/** Returns the coloured badge for the status of a job, or of anything else that has one. */
export function status(job) {
  if (job.status === "in_progress" && (job.waiting_for || job.phase === "pending")) return h("span.status.queued", "Queued");
  if (job.stopped_early) return h("span.status", "Stopped early");
  const label = job.phase ?? (job.status === "in_progress" ? "running" : job.status);
  return h("span.status", { class: job.status }, label.startsWith("max_") ? "Time limit" : words(label));
}

/** A metric's value, in the colour of a problem if it is NaN or infinite. */
export const metricValue = (value, digits) => h("b", { class: !Number.isFinite(+value) && "problem" }, number(value, digits));

export const card = (title, ...content) => h("section.card", { "data-key": title }, h("h2", title), content);
export const empty = (title, ...advice) => h("div.empty", h("h2", title), advice);
export const command = (text) => h("pre.command", text);

/** Returns a list of names and values. A pair whose value is null, undefined or false is left out. */
export function pairs(entries) {
  const given = [...entries].filter(([, value]) => value != null && value !== false);
  return h("dl.pairs", given.map(([name, value]) => h("div", h("dt", name), h("dd", value))));
}

export const table = (label, head, rows) =>
  h("div.scroller", { tabindex: 0, role: "region", "aria-label": label }, h("table", h("thead", h("tr", head)), h("tbody", rows)));

/** Returns a search field, which calls `onchange` once the reader has paused in typing. */
export function searchBox(label, value, onchange) {
  let timer;
  const oninput = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => target.isConnected && onchange(target.value), 200);
  };
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, value, oninput, spellcheck: "false" });
  return h("label.search", icon("search"), input, h("kbd", { "aria-hidden": "true" }, "/"));
}

export const select = (label, options, chosen, onchange) =>
  h("select", { "aria-label": label, onchange: ({ target }) => onchange(target.value) },
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));

export const checkbox = (label, checked, onchange) =>
  h("label.check", h("input", { type: "checkbox", checked, onchange: ({ target }) => onchange(target.checked) }), label);

/** Opens a dialog whose button `verb` runs `action`. A refusal by the service is shown in the dialog. */
export function confirmed({ title, text, verb, danger, action }) {
  const problem = h("p.problem", { role: "alert" });
  async function go({ currentTarget: button }) {
    button.disabled = true;
    try {
      await action();
      dialog.close();
    } catch (error) {
      problem.textContent = `${error.message} ${error.hint ?? ""}`;
      if (!dialog.open) showTrouble(error);
      button.disabled = false;
    }
  }
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() },
    h("h2", title), h("p", text), problem,
    h("div.actions",
      h("button", { onclick: () => dialog.close() }, "Cancel"),
      h("button", { class: danger ? "danger" : "primary", onclick: go }, verb)));
  document.body.append(dialog);
  dialog.showModal();
}

// The icon and the heading for each verdict of a diagnosis.
const VERDICTS = { cause: ["alert", "Why it failed"], cause_absent: ["info", "Cause not found"], no_failure: ["check", "No failure"] };

/**
 * Returns the card that says why something failed.
 * `linkTo(line)` gives the attributes of a link to a line of evidence. `reason` is the failure as it was reported.
 */
export function diagnosisCard(diagnosis, linkTo, reason) {
  const { verdict, kind, summary, evidence = [], frame, fix, retry_helps, sure, missing } = diagnosis;
  const isGuess = verdict === "cause" && sure === false;
  const [symbol, heading] = isGuess ? ["info", "Likely cause"] : VERDICTS[verdict];
  return h("section.diagnosis", { class: verdict, "aria-label": "Diagnosis", "data-key": "diagnosis" },
    h("header", icon(symbol), h("h2", heading), verdict === "cause" && kind && h("span.tag", words(kind)),
      (retry_helps || (verdict === "cause" && kind && !isGuess)) &&
        h("span.retry", retry_helps ? "A retry may help" : "A retry will not help until something changes")),
    h("p.summary", summary),
    evidence.length > 0 && h("div.evidence", evidence.map(({ line, text }) =>
      h("a", linkTo(line), h("span.line", `line ${line}`), h("code", text)))),
    pairs([
      ["Your code", frame && [`${frame.file}, line ${frame.line}`, frame.function && `, in ${frame.function}`,
        frame.source && h("code.source", frame.source)]],
      ["Not sure", missing ? withCode(missing) : null],
      [verdict === "cause" ? "Fix" : "Next", fix ? withCode(fix) : null],
      ["Reported", reason],
    ]));
}

/** Returns the pieces of a text, with what is between backticks in a <code>. */
export const withCode = (text) => text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? h("code", piece) : piece));
