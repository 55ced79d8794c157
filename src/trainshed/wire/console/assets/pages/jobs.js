// The list of jobs, with the queue and the GPUs.

import { live, showTrouble } from "../api.js";
import { h, patch } from "../dom.js";
import { bytes, count, number, words } from "../format.js";
import { pager } from "../paging.js";
import { selectionBar, tick, tickHead } from "../selection.js";
import { checkbox, command, created, elapsed, empty, jobLink, metricValue, searchBox, select, status, table, withCode } from "../widgets.js";

const STATUSES = [["", "All"], ["in_progress", "Active"], ["completed", "Completed"], ["failed", "Failed"], ["stopping", "Stopping"], ["stopped", "Stopped"]];
const PERIODS = [["", "Any time"], ["1", "Last hour"], ["24", "Last day"], ["168", "Last week"], ["720", "Last 30 days"]];
const ORDERS = [["", "Newest first"], ["oldest", "Oldest first"]];
const QUEUE_SHOWN = 4;

export default async function jobs(route) {
  const { query } = route;
  const [machine, filters, list] = [h("div.machine"), h("div.segments", { role: "group", "aria-label": "Status" }), h("div")];
  let page;
  let asked = 0;

  async function refresh() {
    const turn = ++asked;
    const [answer, use] = await Promise.all([
      route.get(["jobs"], { ...query, view: "overview" }), route.get(["machine"], { max_queued: QUEUE_SHOWN }),
    ]);
    if (turn !== asked) return; // A later search has overtaken this one.
    page = { ...answer, machine: use };
    draw();
  }

  function filter(changes) {
    route.setQuery({ ...changes, after: null, page: null });
    refresh().catch(showTrouble);
  }

  function draw() {
    const counts = { ...page.counts, "": Object.values(page.counts).reduce((sum, n) => sum + n, 0) };
    const chosen = query.status ?? "";
    patch(machine, slots(page.machine), queue(page.machine), gpus(page.machine));
    patch(filters, STATUSES.filter(([value]) => value !== "stopping" || counts.stopping || chosen === value).map(([value, label]) =>
      h("button", { "data-key": label, "aria-pressed": String(value === chosen), onclick: () => filter({ status: value }) },
        label, " ", h("span", (counts[value] ?? 0).toLocaleString("en")))));
    patch(list, page.jobs.length ? [rows(), pager("#/jobs", query, page.next, count(counts[chosen], "job"))] : nothing(), selectionBar(draw));
  }

  const rows = () => table("Jobs",
    [tickHead(), h("th", "Job"), h("th", "Status"), h("th.wide", "Metric"), h("th.wider", "Instance"), h("th.wide", "Created"), h("th.wide.number", "Duration")],
    page.jobs.map((job) => h("tr", { "data-key": job.reference }, tick(job.reference, draw),
      h("td.job", jobLink(job.reference), remark(job)),
      h("td", status(job)),
      h("td.wide", job.metric && h("div.metric", sparkline(job.metric.outline.map(Number)), h("div", metricValue(job.metric.value), h("small", metricName(job.metric))))),
      h("td.wider.muted", job.instances), h("td.wide.muted", created(job, page.now)), h("td.wide.number", elapsed(job, page.now)))));

  const nothing = () => (query.q || query.kind || query.status || query.hours || query.trials || query.after
    ? empty("No job matches", h("p", "Try other words, or a wider filter."), h("a.button", { href: "#/jobs" }, "Show all jobs"))
    : empty("No jobs yet", h("p", "Run a SageMaker launcher as it is, or submit a script. It appears here at once."),
      command("trainshed run launch.py\ntrainshed train train.py --channel train=./data")));

  route.title = "Jobs";
  await live(route.signal, refresh);
  return h("div.page", h("h1.unseen", "Jobs"), machine, h("section.card.flush",
    h("div.toolbar", searchBox("Search jobs", query.q, (q) => filter({ q })), filters, h("span.spacer"),
      checkbox("Tuning trials", query.trials !== "0", (on) => filter({ trials: on ? null : "0" })),
      page.kinds.length > 1 && select("Kind", [["", "Any kind"], ...page.kinds.map((kind) => [kind, words(kind)])], query.kind ?? "", (kind) => filter({ kind })),
      select("Created", PERIODS, query.hours ?? "", (hours) => filter({ hours })),
      select("Order", ORDERS, query.order ?? "", (order) => filter({ order }))),
    list));
}

const metricName = ({ name, host }) => (host ? `${name} · ${host}` : name);

/** Returns the line under a job's name: its problem, or what it waits for, or its program. */
function remark(job) {
  // A phone has no column for the metric, and must still show that it diverged.
  const diverged = job.metric && !Number.isFinite(+job.metric.value) ? `${metricName(job.metric)} is ${number(job.metric.value)}` : null;
  const problem = job.cause ?? diverged;
  const text = problem ?? job.waiting_for ?? job.program;
  return h("small", { class: problem && "problem", title: text }, text);
}

const meter = (share) => h("div.meter", h("i", { style: `width: ${Math.min(100 * share, 100)}%` }));
const tile = (title, figure, unit, ...content) =>
  h("section.card", { "aria-label": title }, h("h2", title), h("p.figure", figure, " ", h("small", unit)), content);

const slots = ({ slots: { used, total } }) => tile("Running", used, `of ${count(total, "slot")}`, meter(used / total));

const queue = (machine) => tile("Queue", machine.queued, "waiting", machine.queued
  ? h("ol.brief", machine.queue.map((job) => h("li", jobLink(job.reference), h("small", { title: job.waiting_for }, job.waiting_for))))
  : h("small", "Nothing is waiting."));

function gpus({ gpus: all, gpu_problem }) {
  if (!all.length) return tile("GPUs", 0, "found", h("small", withCode(gpu_problem || "Jobs run on the CPU.")));
  return tile("GPUs", all.filter((gpu) => gpu.job).length, `of ${all.length} in use`, h("ol.brief", all.map((gpu) =>
    h("li", h("span.muted", { title: `${gpu.name}, ${bytes(gpu.memory_bytes)}` }, `GPU ${gpu.index}${gpu.fake ? " (fake)" : ""}`),
      gpu.job ? jobLink(gpu.job) : h("small", "Free"),
      gpu.percent != null && [meter(gpu.percent / 100), h("small", `${gpu.percent}% · ${bytes(gpu.used_bytes ?? 0)}`)]))));
}

/** Returns a tiny chart of the values that are finite. */
function sparkline(values) {
  const finite = values.filter(Number.isFinite);
  const low = Math.min(...finite);
  const high = Math.max(...finite);
  const x = (index) => 1 + (86 * index) / (values.length - 1);
  const y = (value) => (high > low ? 25 - (22 * (value - low)) / (high - low) : 14);
  const points = values.flatMap((value, index) => (Number.isFinite(value) ? `${x(index).toFixed(1)} ${y(value).toFixed(1)}` : []));
  return h("svg.sparkline", { viewBox: "0 0 88 28", "aria-hidden": "true" }, points.length > 1 && h("path", { d: `M${points.join("L")}` }));
}
