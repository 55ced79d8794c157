// The three tiles above the list of jobs: the slots in use, the queue and the GPUs.

import { h } from "../../dom.js";
import { bytes, count } from "../../format.js";
import { jobLink } from "../../links.js";
import { withCode } from "../../widgets/layout.js";

export const machineTiles = (machine) => [slotsTile(machine.slots), queueTile(machine), gpusTile(machine)];

function slotsTile({ used, total }) {
  return tile("Running", used, `of ${count(total, "slot")}`, meter(used / total));
}

function queueTile({ queued, queue }) {
  const items = queue.map(({ reference, waiting_for }) =>
    h("li", jobLink(reference), h("small", { title: waiting_for }, waiting_for)),
  );
  return tile("Queue", queued, "waiting", queued ? h("ol.brief", items) : h("small", "Nothing is waiting."));
}

function gpusTile({ gpus, gpu_problem }) {
  if (!gpus.length)
    return tile("GPUs", 0, "found", h("small", withCode(gpu_problem || "Jobs run on the CPU.")));
  const inUse = gpus.filter((gpu) => gpu.job);
  return tile("GPUs", inUse.length, `of ${gpus.length} in use`, h("ol.brief", gpus.map(gpuItem)));
}

function gpuItem({ index, name, fake, memory_bytes, job, percent, used_bytes }) {
  return h(
    "li",
    h("span.muted", { title: `${name}, ${bytes(memory_bytes)}` }, `GPU ${index}${fake ? " (fake)" : ""}`),
    job ? jobLink(job) : h("small", "Free"),
    percent != null && [meter(percent / 100), h("small", `${percent}% · ${bytes(used_bytes ?? 0)}`)],
  );
}

function tile(title, figure, unit, content) {
  const headline = h("p.figure", figure, " ", h("small", unit));
  return h("section.card", { "aria-label": title }, h("h2", title), headline, content);
}

const meter = (share) => h("div.meter", h("i", { style: `width: ${Math.min(100 * share, 100)}%` }));
