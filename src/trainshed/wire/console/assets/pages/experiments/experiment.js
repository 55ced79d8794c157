// One experiment's runs, as a table that can be sorted, and in which runs are ticked for a comparison.

import { live, showTrouble, withQuery } from "../../api.js";
import { h, patch } from "../../dom.js";
import { count, number } from "../../format.js";
import { pager } from "../../paging.js";
import { MAX_COMPARED, tickHead } from "../../selection.js";
import { created, empty, searchBox, table } from "../../widgets.js";
import { differ, experimentHref, keysOf, parametersOf, runLabel, runStatus, runsHref } from "./common.js";
import compareRuns from "./runs.js";

const MAX_COLUMNS = 6; // Of metrics, and of parameters. A comparison shows all.

export default async function experiment(route) {
  if (route.tab === "runs") return compareRuns(route);
  const { query } = route;
  const [heading, note, list] = [h("div"), h("div.page"), h("section.card.flush.runs")];
  const ticked = () => (query.runs ? query.runs.split(",") : []);
  let page;
  let asked = 0;

  async function refresh() {
    const turn = ++asked;
    const answer = await route.get(["experiments", route.name, "runs"], { ...query, runs: null });
    if (turn !== asked) return; // A later search has overtaken this one.
    page = answer;
    draw();
  }

  function change(changes) {
    route.setQuery({ ...changes, after: null, page: null });
    refresh().catch(showTrouble);
  }

  function setTicked(names) {
    route.setQuery({ runs: names.join(",") });
    draw();
  }

  function draw() {
    const { display_name, description } = page.experiment;
    patch(heading, h("h1", display_name), description && h("p.muted", description));
    patch(note, query.sort && h("p.muted", `Only runs that have ${sortedName(query.sort)} are listed. `,
      h("a", { href: withQuery(experimentHref(route.name), { q: query.q, runs: query.runs }) }, "Show all")));
    patch(list, page.runs.length ? rows() : empty(query.q || query.sort ? "No run matches" : "No runs yet"),
      pager(experimentHref(route.name), query, page.next), selection());
  }

  function rows() {
    const columns = columnsOf(page.runs, query.sort);
    const head = [tickHead(), h("th", "Run"), h("th", "Status"), columns.map(columnHead), h("th.wide", "Created")];
    return table("Runs", head, page.runs.map((run, index) => h("tr", { "data-key": run.name }, tick(run),
      h("td.run", h("a.name", { href: runsHref(route.name, [run.name]) }, runLabel(route.name, run)),
        h("small", run.trials.filter((trial) => !trial.startsWith("Default-Run-Group-")).join(", "))),
      h("td", runStatus(run)), columns.map((column) => h("td.number", column.cells[index] ?? h("span.muted", "–"))),
      h("td.wide.muted", created(run, page.now)))));
  }

  function columnHead({ name, property }) {
    if (!property) return h("th.number", { title: "Found in a job's output. Define it as a metric to sort by it." }, name);
    const isSorted = query.sort === property;
    const order = query.ascending ? "ascending" : "descending";
    const onclick = () => change({ sort: property, ascending: isSorted && query.ascending ? null : 1 });
    return h("th.number", { "aria-sort": isSorted && order }, h("button.sort", { onclick }, name));
  }

  function tick(run) {
    const checked = ticked().includes(run.name);
    const onchange = () => setTicked(checked ? ticked().filter((name) => name !== run.name) : [...ticked(), run.name]);
    const disabled = !checked && ticked().length >= MAX_COMPARED;
    return h("td.tick", h("label", h("input", { type: "checkbox", checked, disabled, onchange, "aria-label": `Compare ${runLabel(route.name, run)}` })));
  }

  const selection = () => ticked().length > 0 && h("div.selection", { "data-key": "selection" },
    `${count(ticked().length, "run")} selected`, h("button", { onclick: () => setTicked([]) }, "Clear"),
    h("a.button.primary", { href: runsHref(route.name, ticked()) }, "Compare"));

  await live(route.signal, refresh);
  route.title = page.experiment.display_name;
  return h("div.page", h("header.title", heading, searchBox("Search runs", query.q, (q) => change({ q }))), note, list);
}

/** Returns the name in a property such as Metrics.NAME.Last or Parameters.NAME. */
const sortedName = (property) => property.replace(/^Metrics\.(.*)\.Last$|^Parameters\.(.*)$/s, "$1$2");

/**
 * Returns the table's columns: the metrics, and then the parameters in which the runs differ.
 * Each has a `name`, a cell for each run, and the `property` to sort it by, if it can be sorted.
 */
function columnsOf(runs, sortedProperty) {
  const metrics = runs.map((run) => new Map(Object.entries(run.metrics)));
  const sortable = new Set(runs.flatMap((run) => run.sortable_metrics));
  const metricColumns = keysOf(metrics).sort().map((name) => ({
    name,
    property: sortable.has(name) && `Metrics.${name}.Last`,
    cells: metrics.map((each) => (each.has(name) ? number(each.get(name), 6) : null)),
  }));
  const parameters = runs.map(parametersOf);
  const tellsApart = (name) => runs.length === 1 || differ(parameters, name);
  const parameterColumns = keysOf(parameters).sort()
    .filter((name) => tellsApart(name) || sortedProperty === `Parameters.${name}`)
    .map((name) => ({ name, property: `Parameters.${name}`, cells: parameters.map((each) => each.get(name)) }));
  const first = (columns) => columns.filter((column, index) => index < MAX_COLUMNS || column.property === sortedProperty);
  return [...first(metricColumns), ...first(parameterColumns)];
}
