// A job's phases on one time scale, under the attempts that they belong to.

import { h } from "./dom.js";
import { clock, dateTime, duration, words } from "./format.js";
import { card } from "./widgets.js";

export function timeline(job) {
  const [start, end] = [job.timeline[0].started_at, job.ended_at ?? job.now];
  const share = (seconds) => `${Math.min((100 * seconds) / Math.max(end - start, 1e-6), 100).toFixed(2)}%`;
  let current = null;
  return card("Timeline", h("ol.timeline", job.timeline.map((step, index) => {
    const until = job.timeline[index + 1]?.started_at ?? (job.ended_at ? null : end);
    const attempt = step.attempt !== current && job.attempts.find((each) => each.number === step.attempt);
    if (attempt) current = attempt.number;
    return [
      attempt && h("li.attempt", attemptHeading(attempt)),
      h("li.step", { class: step.phase === job.activity ? "active" : step.phase },
        h("time", { title: dateTime(step.started_at) }, clock(step.started_at)),
        h("div", h("b", words(step.phase)), h("span", step.message)),
        h("div.track", until && h("i", { style: `left: min(${share(step.started_at - start)}, 100% - 3px); width: ${share(until - step.started_at)}` })),
        h("span.took", until && duration(until - step.started_at))),
    ];
  })));
}

function attemptHeading({ number, gpus, ending }) {
  const where = gpus.length ? ` on GPU ${gpus.map((gpu) => gpu.index).join(", ")}` : "";
  const how = ending ? ending.kind.replaceAll("_", " ") + (ending.exit_code ? `, exit code ${ending.exit_code}` : "") : "running";
  return [h("b", `Attempt ${number}${where}`), ` · ${how}`];
}
