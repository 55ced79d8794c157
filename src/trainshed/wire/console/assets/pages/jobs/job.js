// One job's page: its title and buttons, why it failed, and its tabs.

import { ApiError, live, post } from "../../api.js";
import { h, patch } from "../../dom.js";
import { duration } from "../../format.js";
import { jobHref, parentLink } from "../../links.js";
import { diagnosisCard } from "../../widgets/diagnosis.js";
import { askToConfirm } from "../../widgets/dialog.js";
import { icon } from "../../widgets/icons.js";
import { factsLine } from "../../widgets/layout.js";
import { createdFact, elapsedFact, isLive, submitterFact, titleWithStatus } from "../../widgets/status.js";
import { artifactsTab } from "./artifacts.js";
import { changesCard } from "./changes.js";
import { logTab } from "./log.js";
import { overviewTab } from "./overview.js";

// By the tab's part of the address. `build` takes {route, job, watch}, and returns the tab's element.
// `watch(listener)` calls the listener with the job's details now, and after each refresh.
const TABS = new Map([
  ["", { label: "Overview", build: overviewTab }],
  ["logs", { label: "Logs", build: logTab }],
  ["artifacts", { label: "Artifacts", build: artifactsTab }],
]);

export default async function jobPage(route) {
  const tab = route.tab ?? "";
  if (!TABS.has(tab)) throw new ApiError(404, "There is no such page.");
  const top = h("div.page");
  const listeners = [];
  let job; // Its details, as of the last refresh.
  let why; // The explanation of its failure, which is asked for once.

  function watch(listener) {
    listeners.push(listener);
    return listener(job);
  }

  await live(route.signal, async () => {
    job = await route.get(["jobs", job?.address ?? route.name, "details"]);
    if (tab === "" && job.status === "failed") why ??= await route.get(["jobs", job.address, "why"]);
    patch(
      top,
      header(job),
      why && failure(job, why.diagnosis),
      why?.comparison && changesCard(why.comparison),
      tabLinks(job, tab),
    );
    await Promise.all(listeners.map((listener) => listener(job)));
    return isLive(job);
  });
  route.title = job.name;
  route.probe = ["jobs", job.address, "details"];
  return h("div.page", top, await TABS.get(tab).build({ route, job, watch }));
}

function header(job) {
  const facts = factsLine(
    job.program,
    job.instances,
    createdFact(job),
    submitterFact(job),
    elapsedFact(job),
    job.parent && parentLink(job.parent),
  );
  const stop = h("button", { "data-key": "stop", onclick: () => askToStop(job) }, icon("stop"), "Stop");
  const rerun = h("button", { "data-key": "rerun", onclick: () => askToRerun(job) }, icon("rerun"), "Rerun");
  return h(
    "header.title",
    { "data-key": "title" },
    h("div", titleWithStatus(job.name, job), facts),
    !job.is_read_only &&
      h("div.actions", job.status === "in_progress" && stop, job.kind !== "replica" && rerun),
  );
}

function askToStop(job) {
  askToConfirm({
    title: `Stop ${job.name}?`,
    text: `The script gets SIGTERM, and ${duration(job.stop_grace_s)} to save its work before it is killed.`,
    verb: "Stop the job",
    danger: true,
    action: () => post(["jobs", job.address, "stop"]),
  });
}

function askToRerun(job) {
  askToConfirm({
    title: `Rerun ${job.name}?`,
    text: [
      "The same request runs again under a new name. ",
      replacementNote(job),
      ["To change something first, use ", h("code", "trainshed rerun"), "."],
    ],
    verb: "Start a new job",
    async action() {
      const { reference } = await post(["jobs", job.address, "repeat"]);
      location.hash = jobHref(reference);
    },
  });
}

/** Returns a warning if the job has a local output folder, which holds only the model of the last job. */
function replacementNote({ model }) {
  if (!model || model.startsWith("s3://")) return null;
  return [
    "The new job's model will replace ",
    h("code", model),
    ". This job's own stays on its Artifacts tab. ",
  ];
}

function failure(job, diagnosis) {
  const linkTo = (line) => ({ href: jobHref(job.reference, "logs", { host: job.failed_host, line }) });
  return diagnosisCard(diagnosis, linkTo, diagnosis.verdict === "cause" ? null : job.failure_reason);
}

function tabLinks(job, current) {
  const links = [...TABS].map(([tab, { label }]) =>
    h(
      "a",
      { id: `tab-${tab}`, href: jobHref(job.reference, tab), "aria-current": tab === current && "page" },
      label,
    ),
  );
  return h("nav.tabs", { "aria-label": "Job", "data-key": "tabs" }, links);
}
