// One experiment's runs, as a table that can be sorted, and in which runs are ticked for a comparison.

import { live, newestOnly, showTrouble, withQuery } from "../../api.js";
import { h, patch } from "../../dom.js";
import { experimentHref, link, nameLink, runsHref } from "../../links.js";
import { differ, keysOf } from "../../widgets/comparison.js";
import { searchBox } from "../../widgets/inputs.js";
import { dash, empty, table } from "../../widgets/layout.js";
import { FIRST_PAGE, pager } from "../../widgets/paging.js";
import { selectionBar, tickCell, tickHead } from "../../widgets/selection.js";
import { createdAgo } from "../../widgets/status.js";
import { latestValuesOf, parametersOf, runLabel, runStatus } from "./common.js";
import compareRuns from "./runs.js";

const MAX_COLUMNS = 6; // Of metrics, and of parameters. A comparison shows all.
const NOT_SORTABLE = "Found in a job's output. Define it as a metric to sort by it.";

export default async function experimentPage(route) {
  if (route.tab === "runs") return compareRuns(route);
  const { query } = route;
  const heading = h("div");
  const note = h("div.page");
  const list = h("section.card.flush.runs");
  let page; // The service's latest answer.

  // The ticked runs are kept in the address.
  const selection = {
    noun: "run",
    names: () => (query.runs ? query.runs.split(",") : []),
    set(names) {
      route.setQuery({ runs: names.join(",") });
      draw();
    },
    href: (names) => runsHref(route.name, names),
  };

  const ask = () => route.get(["experiments", route.name, "runs"], { ...query, runs: null });
  const refresh = newestOnly(ask, (answer) => {
    page = answer;
    draw();
  });

  function change(changes) {
    route.setQuery({ ...changes, ...FIRST_PAGE });
    refresh().catch(showTrouble);
  }

  function draw() {
    const { display_name, description } = page.experiment;
    patch(heading, h("h1", display_name), description && h("p.muted", description));
    patch(note, query.sort && sortNote(route));
    const content = page.runs.length
      ? runTable()
      : empty(query.q || query.sort ? "No run matches" : "No runs yet");
    patch(list, content, pager(experimentHref(route.name), query, page.next), selectionBar(selection));
  }

  function runTable() {
    const columns = columnsOf(page.runs, query.sort);
    const head = [
      tickHead(),
      h("th", "Run"),
      h("th", "Status"),
      columns.map(columnHead),
      h("th.wide", "Created"),
    ];
    const rows = page.runs.map((run, index) => {
      const label = runLabel(route.name, run);
      const trials = run.trials.filter((trial) => !trial.startsWith("Default-Run-Group-"));
      return h(
        "tr",
        { "data-key": run.name },
        tickCell(selection, run.name, label),
        h("td.run", nameLink(runsHref(route.name, [run.name]), label), h("small", trials.join(", "))),
        h("td", runStatus(run)),
        columns.map((column) => h("td.number", column.cells[index] ?? dash())),
        h("td.wide.muted", createdAgo(run, page.now)),
      );
    });
    return table("Runs", head, rows);
  }

  function columnHead({ name, property }) {
    if (!property) return h("th.number", { title: NOT_SORTABLE }, name);
    const isSorted = query.sort === property;
    const order = query.ascending ? "ascending" : "descending";
    const onclick = () => change({ sort: property, ascending: isSorted && query.ascending ? null : 1 });
    return h("th.number", { "aria-sort": isSorted && order }, h("button.sort", { onclick }, name));
  }

  await live(route.signal, refresh);
  route.title = page.experiment.display_name;
  const search = searchBox("Search runs", query.q, (q) => change({ q }));
  return h("div.page", h("header.title", heading, search), note, list);
}

/** Says that sorting leaves out some runs. The query's `sort` is Metrics.NAME.Last or Parameters.NAME. */
function sortNote({ name: experiment, query }) {
  const name = query.sort.replace(/^Metrics\.(.*)\.Last$|^Parameters\.(.*)$/s, "$1$2");
  const unsorted = withQuery(experimentHref(experiment), { q: query.q, runs: query.runs });
  return h("p.muted", `Only runs that have ${name} are listed. `, link(unsorted, "Show all"));
}

/**
 * Returns the table's columns: the metrics, and then the parameters in which the runs differ.
 * Each has a `name`, a cell for each run, and the `property` to sort it by, if it can be sorted.
 */
function columnsOf(runs, sortedProperty) {
  const column = (maps, name, property) => ({ name, property, cells: maps.map((map) => map.get(name)) });
  const isSorted = ({ property }) => property === sortedProperty;
  const firstFew = (columns) => columns.filter((each, index) => index < MAX_COLUMNS || isSorted(each));

  const metrics = runs.map(latestValuesOf);
  const sortable = new Set(runs.flatMap((run) => run.sortable_metrics));
  const metricColumns = keysOf(metrics)
    .sort()
    .map((name) => column(metrics, name, sortable.has(name) && `Metrics.${name}.Last`));

  const parameters = runs.map(parametersOf);
  const parameterColumns = keysOf(parameters)
    .sort()
    .map((name) => column(parameters, name, `Parameters.${name}`))
    .filter((each) => runs.length === 1 || differ(parameters, each.name) || isSorted(each));
  return [...firstFew(metricColumns), ...firstFew(parameterColumns)];
}
