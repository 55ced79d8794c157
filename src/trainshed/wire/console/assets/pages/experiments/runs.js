// One run, or several side by side: their curves, what sets them apart, their charts and their files.

import { apiUrl, live } from "../../api.js";
import { swatch } from "../../charts/colours.js";
import { CHART_POINTS, curveGrids } from "../../charts/curves.js";
import { h, patch } from "../../dom.js";
import { count, duration } from "../../format.js";
import { experimentHref, jobHref, link, nameLink, runsHref } from "../../links.js";
import {
  chip,
  ComparedItems,
  differ,
  differenceCard,
  differenceRow,
  keysOf,
  rowGroup,
  showAllCheckbox,
} from "../../widgets/comparison.js";
import { icon } from "../../widgets/icons.js";
import { loggedCharts } from "./charts.js";
import { latestValuesOf, parametersOf, runLabel, runStatus, setupOf, shortName } from "./common.js";

export default async function compareRuns(route) {
  const experiment = route.name;
  const runs = new ComparedItems("run", route.query.runs ?? "");
  const grids = curveGrids(route, { several: runs.names.length > 1 });
  const legend = h("div.page");
  const differences = h("div");
  const charts = h("section", { "aria-label": "Logged charts" });

  async function load(name) {
    const run = await route.get(["runs", name, "details"], { points: CHART_POINTS });
    return { ...run, label: runLabel(experiment, run) };
  }

  function runChip(run) {
    const removal = {
      href: runsHref(experiment, runs.namesWithout(run)),
      "aria-label": `Remove ${run.label}`,
    };
    return chip(run.colour, nameLink(runsHref(experiment, [run.name]), run.label), removal);
  }

  function draw() {
    const { shown } = runs;
    grids.draw(shown.flatMap(curvesOf));
    patch(legend, shown.length > 1 && h("div.chips", shown.map(runChip)), runs.notices());
    patch(differences, shown.length > 0 && differencesOf(shown, route, draw));
    const figures = loggedCharts(shown);
    patch(charts, h("div.heading", h("h2", "Logged charts")), h("div.charts.logged", figures));
    charts.hidden = !figures.length;
  }

  await live(route.signal, async () => {
    await runs.refresh(load, isLive);
    draw();
    return runs.shown.some(isLive);
  });
  const { shown } = runs;
  route.title = shown.length === 1 ? shown[0].label : `Compare ${count(shown.length, "run")}`;
  const ticked = shown.map((run) => encodeURIComponent(run.askedAs)).join(",");
  const header = h(
    "header.title",
    h("div", h("h1", route.title), h("p.muted", "in ", link(experimentHref(experiment), experiment))),
    h("a.button", { href: `${experimentHref(experiment)}?runs=${ticked}` }, "Add runs"),
  );
  return h("div.page", header, legend, grids.metricsPart, differences, charts);
}

const isLive = (run) => run.is_live;

function curvesOf(run) {
  const starts_at = Math.min(...run.curves.map((curve) => curve.at[0]));
  return run.curves.map((curve) => ({ ...curve, label: run.label, colour: run.colour, starts_at }));
}

function differencesOf(runs, route, redraw) {
  const isAlone = runs.length === 1;
  const showsAll = route.query.all || isAlone;
  const allNames = (maps) => keysOf(maps).sort();
  const namesToShow = (maps) => allNames(maps).filter((name) => showsAll || differ(maps, name));
  const parameters = runs.map(parametersOf);
  const hiddenCount = allNames(parameters).length - namesToShow(parameters).length;
  const hiddenNote = hiddenCount > 0 && `${hiddenCount} more that all runs share`;
  const latest = runs.map(latestValuesOf);
  const setups = runs.map(setupOf);
  const inputs = runs.map((run) => filesOf(run, { is_output: false }));
  const outputs = runs.map((run) => filesOf(run, { is_output: true }));
  return differenceCard({
    title: isAlone ? "Details" : "What differs",
    noun: "run",
    control: !isAlone && showAllCheckbox(route, redraw),
    heads: runs.map((run) => [swatch(run.colour), run.label]),
    rows: [
      differenceRow("Status", runs.map(statusOf)),
      differenceRow("Duration", runs.map(durationOf)),
      runs.some((run) => run.jobs.length) && differenceRow("Jobs", runs.map(jobsOf)),
    ],
    groups: [
      rowGroup("Parameters", parameters, namesToShow(parameters), hiddenNote),
      rowGroup("Latest values", latest, allNames(latest)),
      rowGroup("Setup", setups, namesToShow(setups)),
      rowGroup("Inputs", inputs, allNames(inputs)),
      rowGroup("Outputs", outputs, allNames(outputs)),
    ],
  });
}

const statusOf = (run) => [runStatus(run), run.status === "failed" && h("small.reason", run.status_message)];

function durationOf(run) {
  const end = run.status === "in_progress" ? run.now : run.ended_at;
  return run.started_at && end ? duration(end - run.started_at) : null;
}

function jobsOf({ jobs }) {
  if (!jobs.length) return null;
  return jobs.map(({ name, address }) =>
    h("div", address ? link(jobHref(address), name) : `${name} (deleted)`),
  );
}

/** Returns a map of a run's input files or of its output files. One that can be downloaded is a link. */
function filesOf(run, { is_output }) {
  function cellOf({ name, value, can_download }) {
    if (!can_download) return value;
    const href = apiUrl(["runs", run.name, "file"], { name, is_output });
    return h("a.file", { href, title: value, download: true }, icon("download"), value.split("/").at(-1));
  }
  const files = run.files.filter((file) => file.is_output === is_output);
  return new Map(files.map((file) => [shortName(file.name), cellOf(file)]));
}
