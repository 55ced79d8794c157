// Several jobs' curves on one chart, and what sets the jobs apart.

import { live } from "../api.js";
import { seriesColour, swatch } from "../chart.js";
import { curveGrids, fetchCurves } from "../curves.js";
import { h, patch } from "../dom.js";
import { count, number, usersHyperparameters } from "../format.js";
import { MAX_COMPARED, selected, setSelected } from "../selection.js";
import { checkbox, compareHref, elapsed, empty, icon, isLive, jobLink, status, table } from "../widgets.js";

export default async function compare(route) {
  route.title = "Compare";
  if (route.query.jobs == null) route.setQuery({ jobs: selected().join(",") });
  const asked = [...new Set(route.query.jobs.split(",").filter(Boolean))];
  const names = asked.slice(0, MAX_COMPARED);
  if (!names.length) {
    await route.get(["session"]);
    return h("div.card.narrow", empty("Nothing to compare yet",
      h("p", "Tick two or more jobs in the list to see their curves together."), h("a.button.primary", { href: "#/jobs" }, "Choose jobs")));
  }
  const grids = curveGrids(route, { several: true });
  const [legend, differences] = [h("div.page"), h("div")];
  const jobs = new Map(); // By the name that the address gives.
  const missing = new Set(); // The names that no job has.

  async function load(name) {
    try {
      const job = await route.get(["jobs", jobs.get(name)?.address ?? name, "details"]);
      const curves = await fetchCurves(route, job);
      jobs.set(name, { ...job, askedAs: name, curves, colour: seriesColour(names.indexOf(name)) });
    } catch (error) {
      if (error.status !== 404) throw error;
      missing.add(name);
      jobs.delete(name);
    }
  }

  function setAll(all) {
    route.setQuery({ all: all ? 1 : null });
    draw();
  }

  function draw() {
    const shown = names.filter((name) => jobs.has(name)).map((name) => jobs.get(name));
    const without = (name) => names.filter((other) => other !== name && !missing.has(other));
    grids.draw(shown.flatMap(curvesOf));
    patch(legend,
      h("div.chips", shown.map((job) => h("span.chip", swatch(job.colour), jobLink(job.reference),
        h("a", { href: compareHref(without(job.askedAs)), onclick: () => setSelected(without(job.askedAs)), "aria-label": `Remove ${job.reference}` }, icon("close"))))),
      missing.size > 0 && h("p.notice", icon("info"), `There is no job named ${[...missing].join(" or ")}.`),
      asked.length > names.length && h("p.notice", icon("info"), `Only the first ${MAX_COMPARED} of the link's jobs are shown.`),
      grids.metricsPart.hidden && h("p.notice", icon("info"), "These jobs have no curves. Lines such as loss=0.31 in a job's output are charted."));
    patch(differences, shown.length > 0 && differenceTable(shown, !!route.query.all, setAll));
  }

  await live(route.signal, async () => {
    await Promise.all(names.filter((name) => !missing.has(name) && (!jobs.has(name) || isLive(jobs.get(name)))).map(load));
    draw();
    return [...jobs.values()].some(isLive);
  });
  return h("div.page",
    h("header.title", h("h1", `Compare ${count(jobs.size, "job")}`),
      h("a.button", { href: "#/jobs", onclick: () => setSelected([...jobs.keys()]) }, "Add jobs")),
    legend, grids.metricsPart, differences, grids.resourcesPart);
}

/** One line for each job: where several hosts report a metric, the first host's. */
function curvesOf(job) {
  const byName = Map.groupBy(job.curves, (curve) => `${curve.source} ${curve.name}`);
  return [...byName.values()].map(([curve]) => ({
    ...curve, label: withHost(job.reference, job, curve), colour: job.colour, starts_at: job.attempts[0].started_at,
  }));
}

const withHost = (text, job, curve) => (job.hosts.length > 1 ? `${text} (${curve.host})` : text);

/** Returns a table with a column for each job. Unless `all`, it leaves out the settings that all jobs share. */
function differenceTable(jobs, all, setAll) {
  const finals = (job) => new Map(curvesOf(job).filter((c) => c.source !== "resource").map((c) => [c.name, withHost(number(c.value.at(-1), 6), job, c)]));
  const settings = (job) => new Map([["Script", job.program], ["Image", job.image], ["Instances", job.instances],
    ...job.inputs.map(({ name, source }) => [`Channel ${name}`, source])]);
  const rowsOf = (read) => {
    const tables = jobs.map(read);
    return [...new Set(tables.flatMap((each) => [...each.keys()]))].map((name) => [name, tables.map((each) => each.get(name))]);
  };
  const differs = ([, cells]) => all || jobs.length === 1 || new Set(cells).size > 1;
  const group = (title, rows, note) => (rows.length > 0 || note) && h("tbody", { "aria-label": title },
    h("tr.group", h("th", { colspan: jobs.length + 1 }, title, note && h("small", ` · ${note}`))),
    rows.map(([name, cells]) => h("tr", h("th", { scope: "row" }, name), cells.map((cell) => h("td", cell ?? h("span.muted", "–"))))));
  const hyperparameters = rowsOf(usersHyperparameters);
  const same = hyperparameters.filter((row) => !differs(row)).length;
  const grid = table("Differences", [h("td"), jobs.map((job) => h("th", swatch(job.colour), jobLink(job.reference)))], [
    h("tr", h("th", { scope: "row" }, "Status"), jobs.map((job) => h("td", status(job)))),
    h("tr", h("th", { scope: "row" }, "Duration"), jobs.map((job) => h("td", elapsed(job, job.now)))),
  ]);
  grid.firstChild.append(...[
    group("Hyperparameters", hyperparameters.filter(differs), same > 0 && `${same} more that all jobs share`),
    group("Setup", rowsOf(settings).filter(differs)), group("Latest values", rowsOf(finals)),
  ].filter(Boolean));
  return h("section.card.flush.differences", h("div.heading", h("h2", "What differs"), checkbox("Show what is the same", all, setAll),
    jobs.length > 2 && h("small.phone", `Scroll sideways for all ${jobs.length} jobs.`)), grid);
}
