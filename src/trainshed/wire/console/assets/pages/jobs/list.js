// The list of jobs, below the machine's slots, queue and GPUs.

import { live, newestOnly, showTrouble } from "../../api.js";
import { sparkline } from "../../charts/sparkline.js";
import { h, patch } from "../../dom.js";
import { count, number, withCommas, words } from "../../format.js";
import { jobLink } from "../../links.js";
import { checkbox, searchBox, select } from "../../widgets/inputs.js";
import { command, empty, table } from "../../widgets/layout.js";
import { FIRST_PAGE, pager } from "../../widgets/paging.js";
import { jobSelection, selectionBar, tickCell, tickHead } from "../../widgets/selection.js";
import { createdAgo, elapsed, metricValue, statusBadge } from "../../widgets/status.js";
import { machineTiles } from "./machine.js";

// The choices of the filters, each as its value in the query and its label.
const STATUSES = [
  ["", "All"],
  ["in_progress", "Active"],
  ["completed", "Completed"],
  ["failed", "Failed"],
  ["stopping", "Stopping"],
  ["stopped", "Stopped"],
];
const PERIODS = [
  ["", "Any time"],
  ["1", "Last hour"],
  ["24", "Last day"],
  ["168", "Last week"],
  ["720", "Last 30 days"],
];
const ORDERS = [
  ["", "Newest first"],
  ["oldest", "Oldest first"],
];
const QUEUE_SHOWN = 4;

export default async function jobs(route) {
  const { query } = route;
  const tiles = h("div.machine");
  const statuses = h("div.segments", { role: "group", "aria-label": "Status" });
  const list = h("div");
  const selection = jobSelection(draw);
  let page; // The service's latest answer.

  async function ask() {
    const [listing, machine] = await Promise.all([
      route.get(["jobs"], { ...query, view: "overview" }),
      route.get(["machine"], { max_queued: QUEUE_SHOWN }),
    ]);
    return { ...listing, machine };
  }

  const refresh = newestOnly(ask, (answer) => {
    page = answer;
    draw();
  });

  function filter(changes) {
    route.setQuery({ ...changes, ...FIRST_PAGE });
    refresh().catch(showTrouble);
  }

  function draw() {
    const total = Object.values(page.counts).reduce((sum, n) => sum + n, 0);
    const counts = { ...page.counts, "": total };
    const chosen = query.status ?? "";
    patch(tiles, machineTiles(page.machine));
    patch(statuses, statusButtons(counts, chosen, filter));
    const content = page.jobs.length
      ? [jobTable(page, selection), pager("#/jobs", query, page.next, count(counts[chosen], "job"))]
      : noJobs(query);
    patch(list, content, selectionBar(selection));
  }

  route.title = "Jobs";
  await live(route.signal, refresh);
  const kinds = [["", "Any kind"], ...page.kinds.map((kind) => [kind, words(kind)])];
  const toolbar = h(
    "div.toolbar",
    searchBox("Search jobs", query.q, (q) => filter({ q })),
    statuses,
    h("span.spacer"),
    checkbox("Tuning trials", query.trials !== "0", (on) => filter({ trials: on ? null : "0" })),
    page.kinds.length > 1 && select("Kind", kinds, query.kind ?? "", (kind) => filter({ kind })),
    select("Created", PERIODS, query.hours ?? "", (hours) => filter({ hours })),
    select("Order", ORDERS, query.order ?? "", (order) => filter({ order })),
  );
  return h("div.page", h("h1.unseen", "Jobs"), tiles, h("section.card.flush", toolbar, list));
}

function statusButtons(counts, chosen, filter) {
  const isOffered = ([status]) => status !== "stopping" || counts.stopping || status === chosen;
  return STATUSES.filter(isOffered).map(([status, label]) =>
    h(
      "button",
      { "data-key": label, "aria-pressed": String(status === chosen), onclick: () => filter({ status }) },
      [label, " ", h("span", withCommas(counts[status] ?? 0))],
    ),
  );
}

function noJobs(query) {
  const isFiltered = query.q || query.kind || query.status || query.hours || query.trials || query.after;
  if (isFiltered) {
    return empty(
      "No job matches",
      h("p", "Try other words, or a wider filter."),
      h("a.button", { href: "#/jobs" }, "Show all jobs"),
    );
  }
  return empty(
    "No jobs yet",
    h("p", "Run a SageMaker launcher as it is, or submit a script. It appears here at once."),
    command("trainshed run launch.py\ntrainshed train train.py --channel train=./data"),
  );
}

function jobTable({ jobs, now }, selection) {
  const head = [
    tickHead(),
    h("th", "Job"),
    h("th", "Status"),
    h("th.wide", "Metric"),
    h("th.wider", "Instance"),
    h("th.wide", "Created"),
    h("th.wide.number", "Duration"),
  ];
  const rows = jobs.map((job) =>
    h(
      "tr",
      { "data-key": job.reference },
      tickCell(selection, job.reference),
      h("td.job", jobLink(job.reference), remark(job)),
      h("td", statusBadge(job)),
      h("td.wide", job.metric && metricSummary(job.metric)),
      h("td.wider.muted", job.instances),
      h("td.wide.muted", createdAgo(job, now)),
      h("td.wide.number", elapsed(job, now)),
    ),
  );
  return table("Jobs", head, rows);
}

const metricName = ({ name, host }) => (host ? `${name} · ${host}` : name);

function metricSummary(metric) {
  const latest = h("div", metricValue(metric.value), h("small", metricName(metric)));
  return h("div.metric", sparkline(metric.outline.map(Number)), latest);
}

/** Returns the line under a job's name: its problem, or what it waits for, or its program. */
function remark({ metric, cause, waiting_for, program }) {
  // A phone has no column for the metric, and must still show that it diverged.
  const hasDiverged = metric && !Number.isFinite(+metric.value);
  const problem = cause ?? (hasDiverged ? `${metricName(metric)} is ${number(metric.value)}` : null);
  const text = problem ?? waiting_for ?? program;
  return h("small", { class: problem && "problem", title: text }, text);
}
