// One job: why it failed, its curves and facts, its log, its files.

import { api, ApiError, apiUrl, live } from "../api.js";
import { seriesColour } from "../chart.js";
import { curveGrids, fetchCurves } from "../curves.js";
import { h, patch } from "../dom.js";
import { bytes, dateTime, duration, number, usersHyperparameters, words } from "../format.js";
import { logRow, logView } from "../log.js";
import { timeline } from "../timeline.js";
import {
  card, command, confirmed, created, diagnosisCard, elapsed, empty, icon, isLive, jobHref, pairs, parentLink, status, table, withCode,
} from "../widgets.js";
import { changesCard } from "./changes.js";

// By the tab's part of the address: its label, and the function that builds it from (route, job, watch).
// `watch(listener)` calls the listener with the job's details now, and after each refresh.
const TABS = new Map([["", ["Overview", overview]], ["logs", ["Logs", logView]], ["artifacts", ["Artifacts", artifacts]]]);
const TAIL_ROWS = 8;

export default async function job(route) {
  const tab = route.tab ?? "";
  if (!TABS.has(tab)) throw new ApiError(404, "There is no such page.");
  const top = h("div.page");
  const listeners = [];
  let latest; // The job's details, as of the last refresh.
  let why; // The explanation of its failure, which is asked for once.
  await live(route.signal, async () => {
    latest = await route.get(["jobs", latest?.address ?? route.name, "details"]);
    if (tab === "" && latest.status === "failed") why ??= await route.get(["jobs", latest.address, "why"]);
    patch(top, header(latest), why && failure(latest, why.diagnosis), why?.comparison && changesCard(why.comparison), tabs(latest, tab));
    await Promise.all(listeners.map((listener) => listener(latest)));
    return isLive(latest);
  });
  route.title = latest.name;
  route.probe = ["jobs", latest.address, "details"];
  const watch = (listener) => {
    listeners.push(listener);
    return listener(latest);
  };
  const [, buildTab] = TABS.get(tab);
  return h("div.page", top, await buildTab(route, latest, watch));
}

function header(job) {
  const post = (verb) => api(["jobs", job.address, verb], {}, { method: "POST" });
  const stop = () => confirmed({
    title: `Stop ${job.name}?`, verb: "Stop the job", danger: true, action: () => post("stop"),
    text: `The script gets SIGTERM, and ${duration(job.stop_grace_s)} to save its work before it is killed.`,
  });
  const rerun = () => confirmed({
    title: `Rerun ${job.name}?`, verb: "Start a new job", action: async () => (location.hash = jobHref((await post("repeat")).reference)),
    text: ["The same request runs again under a new name. ", replacementNote(job), "To change something first, use ", h("code", "trainshed rerun"), "."],
  });
  return h("header.title", { "data-key": "title" },
    h("div", h("div.named", h("h1", job.name), status(job)),
      h("p.facts", job.program && h("span", job.program), h("span", job.instances), h("span", "created ", created(job, job.now)),
        job.submitted_by !== "owner" && h("span", `by ${job.submitted_by}`),
        h("span", `${job.ended_at ? "took" : "for"} ${elapsed(job, job.now)}`),
        job.parent && h("span", parentLink(job.parent)))),
    !job.is_read_only && h("div.actions",
      job.status === "in_progress" && h("button", { "data-key": "stop", onclick: stop }, icon("stop"), "Stop"),
      job.kind !== "replica" && h("button", { "data-key": "rerun", onclick: rerun }, icon("rerun"), "Rerun")));
}

/** A local output folder holds one model, that of the last job which completed. */
const replacementNote = (job) => job.model && !job.model.startsWith("s3://") &&
  ["The new job's model will replace ", h("code", job.model), ". This job's own stays on its Artifacts tab. "];

function failure(job, diagnosis) {
  const linkTo = (line) => ({ href: jobHref(job.reference, "logs", { host: job.failed_host, line }) });
  return diagnosisCard(diagnosis, linkTo, diagnosis.verdict === "cause" ? null : job.failure_reason);
}

const tabs = (job, current) => h("nav.tabs", { "aria-label": "Job", "data-key": "tabs" }, [...TABS].map(([tab, [label]]) =>
  h("a", { id: `tab-${tab}`, href: jobHref(job.reference, tab), "aria-current": tab === current && "page" }, label)));

async function overview(route, _, watch) {
  const grids = curveGrids(route);
  const [notes, below, side] = [h("div.page"), h("div.page"), h("aside.page")];
  await watch(async (job) => {
    const host = job.failed_host ?? job.hosts[0];
    const [curves, tail] = await Promise.all([fetchCurves(route, job), route.get(["jobs", job.address, "log-rows"], { host })]);
    grids.draw(curves.map((curve) => ({
      ...curve, namesHost: job.hosts.length > 1, label: job.hosts.length > 1 ? curve.host : curve.name, starts_at: job.attempts[0].started_at,
      colour: seriesColour(job.hosts.length > 1 ? job.hosts.indexOf(curve.host) : curve.source === "resource" ? 2 : 0),
    })));
    patch(notes, job.waiting_for && h("p.notice", icon("info"), job.waiting_for),
      grids.metricsPart.hidden && job.status !== "failed" && noMetrics(job));
    patch(below, timeline(job), tail.rows.length > 0 && h("section.card.flush", { "data-key": "output" },
      h("div.heading", h("h2", "Latest output", job.hosts.length > 1 && ` of ${host}`), h("a", { href: jobHref(job.reference, "logs") }, "Whole log")),
      h("div.log.tail", { style: `--digits: ${String(tail.total).length}` },
        tail.rows.slice(-TAIL_ROWS).map((row) => logRow(row, jobHref(job.reference, "logs", { host, line: row.line }))))));
    patch(side, facts(job));
  });
  return h("div.columns", h("div.page", notes, grids.metricsPart, grids.resourcesPart, below), side);
}

const noMetrics = (job) => h("div.card", job.defines_metrics
  ? empty(`No metrics${isLive(job) ? " yet" : ""}`, h("p", "No line of the log has matched the job's MetricDefinitions. Compare their regexes with the log."))
  : empty(`No metrics${isLive(job) ? " yet" : ""}`, h("p", "Print lines like this one, and they are charted with no set-up."), command("epoch=3 loss=0.31 val_accuracy=0.9")));

function facts(job) {
  const { usage, environment } = job;
  const values = usersHyperparameters(job);
  const tags = Object.entries(job.tags);
  return [
    job.notices.length > 0 && card("Notices", h("ul.notices", job.notices.map((notice) => h("li", withCode(notice))))),
    (job.model || values.size > 0) && card("Hyperparameters", values.size ? h("div.code", pairs(values)) : h("small", "None. ", h("code", "--hp KEY=VALUE"), " sets one.")),
    card("Inputs", job.inputs.length
      ? h("div.stacked", pairs(job.inputs.map(({ name, source, mode }) => [`${name} · ${mode}`, h("code", source)])))
      : h("small", "None. ", h("code", "--channel NAME=PATH"), " adds one.")),
    job.outputs.length > 0 && card("Outputs", h("div.stacked", pairs(job.outputs.map(({ name, location }) => [name, h("code", location)])))),
    card("Details", pairs([
      ["Kind", words(job.kind)],
      ["Created", dateTime(job.created_at)], ["Ended", job.ended_at && dateTime(job.ended_at)],
      ["Instances", job.instances + (job.spot ? ", spot" : "")],
      ["Peak memory", usage.memory_bytes ? bytes(usage.memory_bytes) : null],
      ["Peak CPU", usage.cpu_cores ? `${number(usage.cpu_cores, 2)} cores` : null],
      ["Peak GPU memory", usage.gpu_memory_bytes ? bytes(usage.gpu_memory_bytes) : null],
    ]), usage.memory_bytes > 0 && h("small", "Peaks include the moments between the charts' samples."), h("div.stacked", pairs([
      ["Image", h("code", job.image)],
      ["Environment", environment && [environment.description, ...environment.differences].join(" ")],
    ]))),
    tags.length > 0 && card("Tags", pairs(tags)),
  ];
}

async function artifacts(route, _, watch) {
  const page = h("div.page");
  await watch(async (job) => {
    const { parts } = await route.get(["jobs", job.address, "artifacts"]);
    patch(page, parts.map(({ part, location, files, more }) => h("section.card.flush",
      h("div.heading", h("h2", partTitle(job, part)), h("code.muted", location)),
      files.length ? fileTable(job, part, files) : noFiles(job, part),
      more && h("footer", h("span", "There are more. ", h("code", `trainshed get ${job.reference}${part === "results" ? "" : " --checkpoints"}`), " fetches all.")))));
  });
  return page;
}

const fileTable = (job, part, files) => table("Files", [h("th", "File"), h("th.wide", "Written"), h("th.number", "Size")], files.map((file) =>
  h("tr", h("td.job", h("a.name.file", { href: apiUrl(["jobs", job.address, "artifact"], { part, path: file.path }), download: true }, icon("download"), file.path)),
    h("td.wide.muted", dateTime(file.modified_at)), h("td.number", bytes(file.size)))));

function partTitle(job, part) {
  if (part === "checkpoints") return "Checkpoints";
  return job.model ? "Model and output" : "Outputs";
}

function noFiles(job, part) {
  const title = isLive(job) ? "No files yet" : "No files";
  if (part === "checkpoints") return empty(title, h("p", "What the script writes to its checkpoint folder appears here while it runs."));
  const folders = job.model ? [h("code", "SM_MODEL_DIR"), " and ", h("code", "SM_OUTPUT_DATA_DIR")] : "its output folders";
  return empty(title, h("p", "What the script saves under ", folders, " is here once the job has ended."));
}
