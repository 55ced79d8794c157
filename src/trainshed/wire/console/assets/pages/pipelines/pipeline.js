// One pipeline, with its executions and parameters. An address with an execution's id shows that instead.

import { live } from "../../api.js";
import { h, patch } from "../../dom.js";
import { nameLink, pipelineHref } from "../../links.js";
import { card, codePairs, command, empty, factsLine, table } from "../../widgets/layout.js";
import { createdAgo, createdFact, elapsed, statusBadge } from "../../widgets/status.js";
import executionPage from "./execution.js";

export default async function pipelinePage(route) {
  if (route.tab) return executionPage(route);
  const page = h("div.page");
  await live(route.signal, async () => {
    const pipeline = await route.get(["pipelines", route.name, "details"]);
    const facts = factsLine(`version ${pipeline.version}`, createdFact(pipeline), pipeline.description);
    const defaults = pipeline.parameters.map((each) => [each.name, String(each.default ?? "(required)")]);
    route.title = pipeline.name;
    patch(
      page,
      h("header.title", h("div", h("h1", pipeline.name), facts)),
      h("section.card.flush", executionTable(pipeline)),
      defaults.length > 0 && card("Parameters", codePairs(defaults)),
    );
  });
  return page;
}

function executionTable({ name, executions, now }) {
  if (!executions.length) return empty("No executions yet", command(`trainshed pipelines ${name} --start`));
  const head = [
    h("th", "Execution"),
    h("th", "Status"),
    h("th.wide.number", "Version"),
    h("th.wide", "Started"),
    h("th.wide.number", "Duration"),
  ];
  const rows = executions.map((execution) => executionRow(name, execution, now));
  return table("Executions", head, rows);
}

function executionRow(pipeline, execution, now) {
  const { id, parameters, version } = execution;
  const settings = Object.entries(parameters)
    .map(([name, value]) => `${name}=${value}`)
    .join(" ");
  return h(
    "tr",
    { "data-key": id },
    h(
      "td.job",
      nameLink(pipelineHref(pipeline, id), id),
      settings && h("small", { title: settings }, settings),
    ),
    h("td", statusBadge(execution)),
    h("td.wide.number", version),
    h("td.wide.muted", createdAgo(execution, now)),
    h("td.wide.number", elapsed(execution, now)),
  );
}
