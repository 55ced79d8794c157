// The Overview tab of a job's page: its curves, its timeline, the end of its log, and its facts at the side.

import { seriesColour } from "../../charts/colours.js";
import { curveGrids, fetchCurves } from "../../charts/curves.js";
import { h, patch } from "../../dom.js";
import { bytes, dateTime, number, usersHyperparameters, words } from "../../format.js";
import {
  card,
  codePairs,
  command,
  empty,
  notice,
  noticesCard,
  pairs,
  stackedPairs,
} from "../../widgets/layout.js";
import { latestOutput } from "../../widgets/log-rows.js";
import { isLive } from "../../widgets/status.js";
import { timeline } from "./timeline.js";

const TAIL_ROWS = 8;

export async function overviewTab({ route, watch }) {
  const grids = curveGrids(route);
  const notes = h("div.page");
  const below = h("div.page");
  const side = h("aside.page");
  await watch(async (job) => {
    const host = job.failed_host ?? job.hosts[0];
    const [curves, page] = await Promise.all([
      fetchCurves(route, job),
      route.get(["jobs", job.address, "log-rows"], { host }),
    ]);
    grids.draw(curves.map((curve) => labelled(curve, job)));
    const lacksMetrics = grids.metricsPart.hidden && job.status !== "failed";
    patch(notes, job.waiting_for && notice(job.waiting_for), lacksMetrics && h("div.card", noMetrics(job)));
    const title = job.hosts.length > 1 ? `Latest output of ${host}` : "Latest output";
    patch(
      below,
      timeline(job),
      latestOutput({ title, reference: job.reference, host, page, maxRows: TAIL_ROWS }),
    );
    patch(side, sideCards(job));
  });
  return h("div.columns", h("div.page", notes, grids.metricsPart, grids.resourcesPart, below), side);
}

/** Returns a curve with what `curveGrids` needs besides. If the job has several hosts, each gets a colour. */
function labelled(curve, job) {
  const starts_at = job.attempts[0].started_at;
  if (job.hosts.length > 1) {
    const colour = seriesColour(job.hosts.indexOf(curve.host));
    return { ...curve, starts_at, colour, label: curve.host, namesHost: true };
  }
  const colour = seriesColour(curve.source === "resource" ? 2 : 0);
  return { ...curve, starts_at, colour, label: curve.name };
}

function noMetrics(job) {
  const title = isLive(job) ? "No metrics yet" : "No metrics";
  if (job.defines_metrics) {
    return empty(
      title,
      h(
        "p",
        "No line of the log has matched the job's MetricDefinitions. Compare their regexes with the log.",
      ),
    );
  }
  return empty(
    title,
    h("p", "Print lines like this one, and they are charted with no set-up."),
    command("epoch=3 loss=0.31 val_accuracy=0.9"),
  );
}

function sideCards(job) {
  const outputs = job.outputs.map(({ name, location }) => [name, h("code", location)]);
  const tags = Object.entries(job.tags);
  return [
    noticesCard(job.notices),
    hyperparametersCard(job),
    inputsCard(job),
    outputs.length > 0 && card("Outputs", stackedPairs(outputs)),
    detailsCard(job),
    tags.length > 0 && card("Tags", pairs(tags)),
  ];
}

function hyperparametersCard(job) {
  const values = usersHyperparameters(job.hyperparameters);
  if (values.size) return card("Hyperparameters", codePairs(values));
  if (!job.model) return null; // Only a job that trains a model is expected to have any.
  return card("Hyperparameters", h("small", "None. ", h("code", "--hp KEY=VALUE"), " sets one."));
}

function inputsCard(job) {
  const inputs = job.inputs.map(({ name, source, mode }) => [`${name} · ${mode}`, h("code", source)]);
  if (inputs.length) return card("Inputs", stackedPairs(inputs));
  return card("Inputs", h("small", "None. ", h("code", "--channel NAME=PATH"), " adds one."));
}

function detailsCard(job) {
  const { usage, environment } = job;
  return card(
    "Details",
    pairs([
      ["Kind", words(job.kind)],
      ["Created", dateTime(job.created_at)],
      ["Ended", job.ended_at && dateTime(job.ended_at)],
      ["Instances", job.instances + (job.spot ? ", spot" : "")],
      ["Peak memory", usage.memory_bytes ? bytes(usage.memory_bytes) : null],
      ["Peak CPU", usage.cpu_cores ? `${number(usage.cpu_cores, 2)} cores` : null],
      ["Peak GPU memory", usage.gpu_memory_bytes ? bytes(usage.gpu_memory_bytes) : null],
    ]),
    usage.memory_bytes > 0 && h("small", "Peaks include the moments between the charts' samples."),
    stackedPairs([
      ["Image", h("code", job.image)],
      ["Environment", environment && [environment.description, ...environment.differences].join(" ")],
    ]),
  );
}
