// One tuning job: its charts, its best trial, and the table of its trials.

import { live, post } from "../../api.js";
import { h, patch } from "../../dom.js";
import { count, hyperparameter, number, words } from "../../format.js";
import { compareHref, jobLink } from "../../links.js";
import { diagnosisCard } from "../../widgets/diagnosis.js";
import { askToConfirm } from "../../widgets/dialog.js";
import { icon } from "../../widgets/icons.js";
import { card, codePairs, empty, factsLine, noticeBanners, table } from "../../widgets/layout.js";
import { jobSelection, selectionBar, tickCell, tickHead } from "../../widgets/selection.js";
import {
  createdFact,
  elapsed,
  elapsedFact,
  isLive,
  statusBadge,
  titleWithStatus,
} from "../../widgets/status.js";
import { tuningCharts } from "./charts.js";

const COMPARED = 5; // How many of the best trials the button compares.

export default async function tuningPage(route) {
  const top = h("div.page");
  const charts = tuningCharts(route.signal);
  const side = h("aside.page");
  const results = h("div.page", h("div.columns", charts.progress, side), charts.byHyperparameter);
  const trials = h("div");
  const selection = jobSelection(draw);
  let job; // Its details, as of the last refresh.

  function draw() {
    const scored = scoredTrials(job);
    const unscored = job.trials.filter((trial) => trial.objective == null);
    const best = job.trials.find((trial) => trial.name === job.best_trial);
    patch(
      top,
      header(job, scored),
      job.status === "failed" && diagnosisCard({ verdict: "cause", summary: job.outcome }),
      noticeBanners(job.notices),
      !best && noResult(job),
    );
    patch(
      trials,
      job.trials.length > 0 && trialTable(job, [...scored, ...unscored], selection),
      selectionBar(selection),
    );
    results.hidden = !best;
    if (!best) return;
    patch(side, bestCard(job, best));
    charts.draw(job, scored, best);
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

/** Returns the trials that have an objective, best first. */
function scoredTrials(job) {
  const sign = job.maximize ? -1 : 1;
  const scored = job.trials.filter((trial) => trial.objective != null);
  return scored.sort((a, b) => sign * (a.objective - b.objective));
}

function header(job, scored) {
  const facts = factsLine(
    words(job.strategy),
    `${job.maximize ? "maximize" : "minimize"} ${job.objective}`,
    `${job.trial_count} of ${count(job.max_trials, "trial")}`,
    createdFact(job),
    elapsedFact(job),
  );
  const outcome = job.status !== "failed" && job.outcome && h("p.facts", job.outcome);
  const canStop = job.status === "in_progress" && !job.is_read_only;
  const leaders = scored.slice(0, COMPARED).map((trial) => trial.reference);
  const actions = h(
    "div.actions",
    canStop && h("button", { onclick: () => askToStop(job) }, icon("stop"), "Stop"),
    leaders.length > 1 && h("a.button", { href: compareHref(leaders) }, `Compare the best ${leaders.length}`),
  );
  return h(
    "header.title",
    { "data-key": "title" },
    h("div", titleWithStatus(job.name, job), facts, outcome),
    actions,
  );
}

function askToStop(job) {
  askToConfirm({
    title: `Stop ${job.name}?`,
    text: "Its running trials are stopped, and no more are started.",
    verb: "Stop tuning",
    danger: true,
    action: () => post(["tunings", job.name, "stop"]),
  });
}

function noResult(job) {
  const advice = h(
    "p",
    `The charts begin when a trial ends and has reported ${job.objective}. ` +
      "If none does, compare the metric's regex with a trial's log.",
  );
  return h("div.card", empty(isLive(job) ? "No result yet" : "No result", advice));
}

function bestCard(job, best) {
  return card(
    "Best trial",
    h("p.figure", number(best.objective, 6), " ", h("small", job.objective)),
    h("p.best", jobLink(best.reference)),
    codePairs(job.ranges.map((range) => [range.name, valueText(range, best)])),
  );
}

/** Returns the value that a trial has for the hyperparameter of this range. */
function valueText(range, { values }) {
  if (!Object.hasOwn(values, range.name)) return "–";
  return range.values || range.whole ? hyperparameter(values[range.name]) : number(+values[range.name]);
}

function trialTable(job, trials, selection) {
  const head = [
    tickHead(),
    h("th", "Trial"),
    h("th.number", job.objective),
    h("th", "Status"),
    job.ranges.map((range) => h("th.number", range.name)),
    h("th.number", "Duration"),
  ];
  const rows = trials.map((trial) => trialRow(job, trial, selection));
  const heading = h("div.heading", h("h2", "Trials"), h("small", "Best first"));
  return h("section.card.flush", heading, table("Trials", head, rows));
}

function trialRow(job, trial, selection) {
  const bestTag = trial.name === job.best_trial && h("span.tag.wide", "Best");
  const cause = trial.cause && h("small.problem.cause", { title: trial.cause }, trial.cause);
  return h(
    "tr",
    { "data-key": trial.name },
    tickCell(selection, trial.reference),
    h("td", jobLink(trial.reference), bestTag, cause),
    h("td.number", h("b", number(trial.objective, 6))),
    h("td", statusBadge(trial)),
    job.ranges.map((range) => h("td.number", { title: trial.values[range.name] }, valueText(range, trial))),
    h("td.number", elapsed(trial, job.now)),
  );
}
