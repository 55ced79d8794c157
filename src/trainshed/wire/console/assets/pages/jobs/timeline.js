// A job's phases on one time scale, under the attempts that they belong to.

import { h } from "../../dom.js";
import { clock, dateTime, duration, words } from "../../format.js";
import { card } from "../../widgets/layout.js";

export function timeline(job) {
  const start = job.timeline[0].started_at;
  const end = job.ended_at ?? job.now;
  const share = (seconds) => `${Math.min((100 * seconds) / Math.max(end - start, 1e-6), 100).toFixed(2)}%`;

  function bar(from, until) {
    return h("i", { style: `left: min(${share(from - start)}, 100% - 3px); width: ${share(until - from)}` });
  }

  /** `until` is null for the step with which the job ended, which took no time. */
  function stepItem({ phase, message, started_at }, until) {
    return h(
      "li.step",
      { class: phase === job.activity ? "active" : phase },
      h("time", { title: dateTime(started_at) }, clock(started_at)),
      h("div", h("b", words(phase)), h("span", message)),
      h("div.track", until && bar(started_at, until)),
      h("span.took", until && duration(until - started_at)),
    );
  }

  const items = [];
  let lastAttempt = null;
  job.timeline.forEach((step, index) => {
    const attempt = job.attempts.find((each) => each.number === step.attempt);
    if (attempt && attempt !== lastAttempt) {
      items.push(attemptItem(attempt));
      lastAttempt = attempt;
    }
    const next = job.timeline[index + 1];
    items.push(stepItem(step, next?.started_at ?? (job.ended_at ? null : end)));
  });
  return card("Timeline", h("ol.timeline", items));
}

function attemptItem({ number, gpus, ending }) {
  const where = gpus.length ? ` on GPU ${gpus.map((gpu) => gpu.index).join(", ")}` : "";
  const outcome = ending ? ending.kind.replaceAll("_", " ") : "running";
  const exitCode = ending?.exit_code ? `, exit code ${ending.exit_code}` : "";
  return h("li.attempt", h("b", `Attempt ${number}${where}`), ` · ${outcome}${exitCode}`);
}
