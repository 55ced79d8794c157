// One run, or several side by side: their curves, what sets them apart, their charts and their files.

import { apiUrl, live } from "../../api.js";
import { seriesColour, swatch } from "../../chart.js";
import { CHART_POINTS, curveGrids } from "../../curves.js";
import { h, patch } from "../../dom.js";
import { count, duration, number } from "../../format.js";
import { MAX_COMPARED } from "../../selection.js";
import { checkbox, icon, jobHref, table } from "../../widgets.js";
import { loggedCharts } from "./charts.js";
import { differ, experimentHref, keysOf, parametersOf, runLabel, runStatus, runsHref, setupOf, shortName } from "./common.js";

export default async function compareRuns(route) {
  const asked = [...new Set((route.query.runs ?? "").split(",").filter(Boolean))];
  const names = asked.slice(0, MAX_COMPARED);
  const grids = curveGrids(route, { several: names.length > 1 });
  const [legend, differences, charts] = [h("div.page"), h("div"), h("section", { "aria-label": "Logged charts" })];
  const runs = new Map();
  const missing = new Set();
  const shownRuns = () => names.filter((name) => runs.has(name)).map((name) => runs.get(name));

  async function load(name) {
    try {
      const run = await route.get(["runs", name, "details"], { points: CHART_POINTS });
      runs.set(name, { ...run, askedAs: name, label: runLabel(route.name, run), colour: seriesColour(names.indexOf(name)) });
    } catch (error) {
      if (error.status !== 404) throw error;
      missing.add(name);
      runs.delete(name);
    }
  }

  function setAll(all) {
    route.setQuery({ all: all ? 1 : null });
    draw();
  }

  function chip(run) {
    const others = shownRuns().filter((other) => other !== run).map((other) => other.askedAs);
    return h("span.chip", swatch(run.colour), h("a.name", { href: runsHref(route.name, [run.name]) }, run.label),
      h("a", { href: runsHref(route.name, others), "aria-label": `Remove ${run.label}` }, icon("close")));
  }

  function draw() {
    const shown = shownRuns();
    grids.draw(shown.flatMap(curvesOf));
    patch(legend, shown.length > 1 && h("div.chips", shown.map(chip)),
      missing.size > 0 && h("p.notice", icon("info"), `There is no run named ${[...missing].join(" or ")}.`),
      asked.length > names.length && h("p.notice", icon("info"), `Only the first ${MAX_COMPARED} of the link's runs are shown.`));
    patch(differences, shown.length > 0 && differenceTable(shown, !!route.query.all, setAll));
    const figures = loggedCharts(shown);
    patch(charts, h("div.heading", h("h2", "Logged charts")), h("div.charts.logged", figures));
    charts.hidden = !figures.length;
  }

  await live(route.signal, async () => {
    await Promise.all(names.filter((name) => !missing.has(name) && (!runs.has(name) || runs.get(name).is_live)).map(load));
    draw();
    return shownRuns().some((run) => run.is_live);
  });
  route.title = runs.size === 1 ? shownRuns()[0].label : `Compare ${count(runs.size, "run")}`;
  const back = `${experimentHref(route.name)}?runs=${[...runs.keys()].map(encodeURIComponent).join(",")}`;
  return h("div.page",
    h("header.title", h("div", h("h1", route.title), h("p.muted", "in ", h("a", { href: experimentHref(route.name) }, route.name))),
      h("a.button", { href: back }, "Add runs")),
    legend, grids.metricsPart, differences, charts);
}

function curvesOf(run) {
  const starts_at = Math.min(...run.curves.map((curve) => curve.at[0]));
  return run.curves.map((curve) => ({ ...curve, label: run.label, colour: run.colour, starts_at }));
}

function differenceTable(runs, all, setAll) {
  const isAlone = runs.length === 1;
  const row = (name, cells) => h("tr", h("th", { scope: "row" }, name), cells.map((cell) => h("td", cell ?? h("span.muted", "–"))));

  /** `maps` has a map of cells for each run, and `names` are the keys to show. */
  function group(title, maps, names = keysOf(maps).sort(), note = "") {
    if (!names.length && !note) return [];
    return [h("tbody", { "aria-label": title },
      h("tr.group", h("th", { colspan: runs.length + 1 }, title, note && h("small", ` · ${note}`))),
      names.map((name) => row(name, maps.map((map) => map.get(name)))))];
  }

  const parameters = runs.map(parametersOf);
  const setups = runs.map(setupOf);
  const different = (maps) => keysOf(maps).sort().filter((name) => all || isAlone || differ(maps, name));
  const same = keysOf(parameters).length - different(parameters).length;
  const latest = runs.map((run) => new Map(Object.entries(run.metrics).map(([name, value]) => [name, number(value, 6)])));
  const grid = table("Differences", [h("td"), runs.map((run) => h("th", swatch(run.colour), run.label))], [
    row("Status", runs.map((run) => [runStatus(run), run.status === "failed" && h("small.reason", run.status_message)])),
    row("Duration", runs.map(durationOf)),
    runs.some((run) => run.jobs.length) && row("Jobs", runs.map((run) => (run.jobs.length ? run.jobs.map(jobLine) : null))),
  ]);
  grid.firstChild.append(
    ...group("Parameters", parameters, different(parameters), same > 0 && `${same} more that all runs share`),
    ...group("Latest values", latest),
    ...group("Setup", setups, different(setups)),
    ...group("Inputs", runs.map((run) => filesOf(run, false))),
    ...group("Outputs", runs.map((run) => filesOf(run, true))));
  return h("section.card.flush.differences",
    h("div.heading", h("h2", isAlone ? "Details" : "What differs"), !isAlone && checkbox("Show what is the same", all, setAll),
      runs.length > 2 && h("small.phone", `Scroll sideways for all ${runs.length} runs.`)), grid);
}

function durationOf(run) {
  const end = run.status === "in_progress" ? run.now : run.ended_at;
  return run.started_at && end ? duration(end - run.started_at) : null;
}

const jobLine = (job) => h("div", job.address ? h("a", { href: jobHref(job.address) }, job.name) : `${job.name} (deleted)`);

function filesOf(run, areOutputs) {
  const files = run.files.filter((file) => file.is_output === areOutputs);
  return new Map(files.map(({ name, is_output, value, can_download }) => {
    if (!can_download) return [shortName(name), value];
    const href = apiUrl(["runs", run.name, "file"], { name, is_output });
    return [shortName(name), h("a.file", { href, title: value, download: true }, icon("download"), value.split("/").at(-1))];
  }));
}
