// One tuning job: the best value over time, the objective against each hyperparameter, and the trials.

import { api, live } from "../api.js";
import { chart, seriesColour, swatch } from "../chart.js";
import { h, patch } from "../dom.js";
import { count, duration, hyperparameter, number, words } from "../format.js";
import { selectionBar, tick, tickHead } from "../selection.js";
import {
  card, compareHref, confirmed, created, diagnosisCard, elapsed, empty, icon, isLive, jobHref, jobLink, pairs, status, table, withCode,
} from "../widgets.js";

const TRIAL_COLOUR = seriesColour(0);
const BEST_COLOUR = seriesColour(1);
const COMPARED = 5; // How many of the best trials the button compares.

export default async function tuning(route) {
  const [top, side, trials, scatters] = [h("div.page"), h("aside.page"), h("div"), h("div.charts")];
  const progress = figure(route, "Best value over time", 260, [h("span", swatch(TRIAL_COLOUR), "Trial"), h("span", swatch(BEST_COLOUR), "Best so far"), h("span.axis", "time")]);
  const results = h("div.page", h("div.columns", progress.element, side),
    h("section", { "aria-label": "Hyperparameters" }, h("div.heading", h("h2", "Objective by hyperparameter"), h("small.legend", h("span", swatch(BEST_COLOUR), "Best trial"))), scatters));
  const figures = new Map();
  let job;

  function draw() {
    const sign = job.maximize ? -1 : 1;
    // The trials that have an objective, best first.
    const scored = job.trials.filter((trial) => trial.objective != null).sort((a, b) => sign * (a.objective - b.objective));
    const best = job.trials.find((trial) => trial.name === job.best_trial);
    patch(top, header(job, scored),
      job.status === "failed" && diagnosisCard({ verdict: "cause", summary: job.outcome }),
      job.notices.map((notice) => h("p.notice", icon("info"), h("span", withCode(notice)))),
      !best && h("div.card", empty(isLive(job) ? "No result yet" : "No result",
        h("p", `The charts begin when a trial ends and has reported ${job.objective}. If none does, compare the metric's regex with a trial's log.`))));
    patch(trials, job.trials.length > 0 && trialTable(job, [...scored, ...job.trials.filter((trial) => trial.objective == null)], draw), selectionBar(draw));
    results.hidden = !best;
    if (!best) return;
    patch(side, card("Best trial", h("p.figure", number(best.objective, 6), " ", h("small", job.objective)), h("p.best", jobLink(best.reference)),
      h("div.code", pairs(job.ranges.map((range) => [range.name, valueText(range, best)])))));
    scatters.dataset.count = job.ranges.length;
    progress.draw(progressSpec(job, scored));
    for (const range of job.ranges) {
      if (!figures.has(range.name)) {
        figures.set(range.name, figure(route, range.name, 200, h("span.axis", range.log ? "log scale" : "")));
        scatters.append(figures.get(range.name).element);
      }
      figures.get(range.name).draw(scatterSpec(job, range, scored, best));
    }
  }

  await live(route.signal, async () => {
    job = await route.get(["tunings", route.name, "details"]);
    draw();
    return isLive(job);
  });
  route.title = job.name;
  route.probe = ["tunings", job.name, "details"];
  return h("div.page", top, results, trials);
}

function figure(route, title, height, legend) {
  const { element, draw } = chart(route.signal, height);
  element.ariaLabel = `${title}: the objective of each trial. The table of trials has the values.`;
  return { draw, element: h("figure.card", h("figcaption", h("h3", title)), element, h("div.legend", legend)) };
}

function header(job, scored) {
  const stop = () => confirmed({
    title: `Stop ${job.name}?`, text: "Its running trials are stopped, and no more are started.", verb: "Stop tuning", danger: true,
    action: () => api(["tunings", job.name, "stop"], {}, { method: "POST" }),
  });
  const leaders = scored.slice(0, COMPARED).map((trial) => trial.reference);
  return h("header.title", { "data-key": "title" },
    h("div", h("div.named", h("h1", job.name), status(job)),
      h("p.facts", h("span", words(job.strategy)), h("span", `${job.maximize ? "maximize" : "minimize"} ${job.objective}`),
        h("span", `${job.trial_count} of ${count(job.max_trials, "trial")}`),
        h("span", "created ", created(job, job.now)), h("span", `${job.ended_at ? "took" : "for"} ${elapsed(job, job.now)}`)),
      job.status !== "failed" && job.outcome && h("p.facts", job.outcome)),
    h("div.actions", job.status === "in_progress" && !job.is_read_only && h("button", { onclick: stop }, icon("stop"), "Stop"),
      leaders.length > 1 && h("a.button", { href: compareHref(leaders) }, `Compare the best ${leaders.length}`)));
}

const dots = (job, trials, x) => ({
  label: job.objective, kind: "dots", colour: TRIAL_COLOUR, x, y: trials.map((trial) => trial.objective),
  notes: trials.map((trial) => trial.name), links: trials.map((trial) => jobHref(trial.reference)),
});

/** Returns the chart of each trial's objective at its end, with a line for the best so far. */
function progressSpec(job, scored) {
  const trials = scored.toSorted((a, b) => (a.ended_at ?? job.now) - (b.ended_at ?? job.now));
  const x = trials.map((trial) => (trial.ended_at ?? job.now) - job.created_at);
  const better = job.maximize ? Math.max : Math.min;
  const y = [];
  for (const { objective } of trials) y.push(better(y.at(-1) ?? objective, objective));
  return {
    x: { label: "time", format: duration, steps: "seconds" }, y: objectiveAxis(job, scored),
    series: [{ label: "Best so far", kind: "stairs", colour: BEST_COLOUR, x, y }, dots(job, trials, x)],
  };
}

/** Returns the chart of the objective against one hyperparameter. The best trial has a larger dot. */
function scatterSpec(job, range, scored, best) {
  const place = (trial) => (range.values ? range.values.indexOf(trial.values[range.name]) : +trial.values[range.name]);
  const trials = scored.filter((trial) => Object.hasOwn(trial.values, range.name)).sort((a, b) => place(a) - place(b));
  const all = dots(job, trials, trials.map(place));
  return {
    x: { label: range.name, log: range.log, names: range.values?.map(hyperparameter), steps: range.whole ? "whole" : null },
    y: objectiveAxis(job, scored),
    series: [all, { ...all, colour: BEST_COLOUR, size: 11, y: trials.map((trial) => (trial === best ? trial.objective : null)) }],
  };
}

/** Returns the objective's axis. It is logarithmic if a trial that diverged would flatten all the others. */
function objectiveAxis(job, scored) {
  const values = scored.map((trial) => trial.objective);
  return { label: job.objective, log: !job.maximize && Math.min(...values) > 0 && Math.max(...values) > 10 * Math.min(...values) };
}

function valueText(range, { values }) {
  if (!Object.hasOwn(values, range.name)) return "–";
  return range.values || range.whole ? hyperparameter(values[range.name]) : number(+values[range.name]);
}

function trialTable(job, trials, redraw) {
  return h("section.card.flush", h("div.heading", h("h2", "Trials"), h("small", "Best first")), table("Trials",
    [tickHead(), h("th", "Trial"), h("th.number", job.objective), h("th", "Status"), job.ranges.map((range) => h("th.number", range.name)), h("th.number", "Duration")],
    trials.map((trial) => h("tr", { "data-key": trial.name }, tick(trial.reference, redraw),
      h("td", jobLink(trial.reference), trial.name === job.best_trial && h("span.tag.wide", "Best"),
        trial.cause && h("small.problem.cause", { title: trial.cause }, trial.cause)),
      h("td.number", h("b", number(trial.objective, 6))), h("td", status(trial)),
      job.ranges.map((range) => h("td.number", { title: trial.values[range.name] }, valueText(range, trial))),
      h("td.number", elapsed(trial, job.now))))));
}
