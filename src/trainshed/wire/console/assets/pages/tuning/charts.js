// A tuning job's charts: the best value over time, and the objective against each hyperparameter.
// `scored` is always the trials that have an objective.

import { chart } from "../../charts/chart.js";
import { seriesColour, swatch } from "../../charts/colours.js";
import { ELAPSED_TIME_AXIS } from "../../charts/options.js";
import { h } from "../../dom.js";
import { hyperparameter } from "../../format.js";
import { jobHref } from "../../links.js";

const TRIAL_COLOUR = seriesColour(0);
const BEST_COLOUR = seriesColour(1);

/** Returns the elements `progress` and `byHyperparameter`, and a function that draws both. */
export function tuningCharts(signal) {
  const progress = figure(signal, "Best value over time", 260, [
    h("span", swatch(TRIAL_COLOUR), "Trial"),
    h("span", swatch(BEST_COLOUR), "Best so far"),
    h("span.axis", "time"),
  ]);
  const scatters = new Map(); // By the hyperparameter's name. Each is built once.
  const grid = h("div.charts");
  const heading = h(
    "div.heading",
    h("h2", "Objective by hyperparameter"),
    h("small.legend", h("span", swatch(BEST_COLOUR), "Best trial")),
  );

  function draw(job, scored, best) {
    grid.dataset.count = job.ranges.length;
    progress.draw(progressSpec(job, scored));
    for (const range of job.ranges) {
      if (!scatters.has(range.name)) {
        scatters.set(range.name, figure(signal, range.name, 200, h("span.axis", range.log && "log scale")));
        grid.append(scatters.get(range.name).element);
      }
      scatters.get(range.name).draw(scatterSpec(job, range, scored, best));
    }
  }

  const byHyperparameter = h("section", { "aria-label": "Hyperparameters" }, heading, grid);
  return { progress: progress.element, byHyperparameter, draw };
}

function figure(signal, title, height, legend) {
  const plot = chart(signal, height);
  plot.element.ariaLabel = `${title}: the objective of each trial. The table of trials has the values.`;
  const element = h("figure.card", h("figcaption", h("h3", title)), plot.element, h("div.legend", legend));
  return { element, draw: plot.draw };
}

/** Returns the chart of each trial's objective at its end, with a line for the best so far. */
function progressSpec(job, scored) {
  const endOf = (trial) => trial.ended_at ?? job.now;
  const trials = scored.toSorted((a, b) => endOf(a) - endOf(b));
  const x = trials.map((trial) => endOf(trial) - job.created_at);
  const better = job.maximize ? Math.max : Math.min;
  const y = [];
  for (const { objective } of trials) y.push(better(y.at(-1) ?? objective, objective));
  return {
    x: ELAPSED_TIME_AXIS,
    y: objectiveAxis(job, scored),
    series: [{ label: "Best so far", kind: "stairs", colour: BEST_COLOUR, x, y }, dots(job, trials, x)],
  };
}

/** Returns the chart of the objective against one hyperparameter. The best trial has a larger dot. */
function scatterSpec(job, range, scored, best) {
  function placeOf(trial) {
    const value = trial.values[range.name];
    return range.values ? range.values.indexOf(value) : +value; // A categorical range lists its `values`.
  }
  const trials = scored.filter((trial) => Object.hasOwn(trial.values, range.name));
  trials.sort((a, b) => placeOf(a) - placeOf(b));
  const all = dots(job, trials, trials.map(placeOf));
  const onlyBest = trials.map((trial) => (trial === best ? trial.objective : null));
  return {
    x: {
      label: range.name,
      log: range.log,
      names: range.values?.map(hyperparameter),
      steps: range.whole ? "whole" : null,
    },
    y: objectiveAxis(job, scored),
    series: [all, { ...all, colour: BEST_COLOUR, size: 11, y: onlyBest }],
  };
}

const dots = (job, trials, x) => ({
  label: job.objective,
  kind: "dots",
  colour: TRIAL_COLOUR,
  x,
  y: trials.map((trial) => trial.objective),
  notes: trials.map((trial) => trial.name),
  links: trials.map((trial) => jobHref(trial.reference)),
});

/** Returns the objective's axis. It is logarithmic if a trial that diverged would flatten all the others. */
function objectiveAxis(job, scored) {
  const values = scored.map((trial) => trial.objective);
  const low = Math.min(...values);
  const high = Math.max(...values);
  return { label: job.objective, log: !job.maximize && low > 0 && high > 10 * low };
}
