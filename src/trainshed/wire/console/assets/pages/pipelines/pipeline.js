// One pipeline, with its executions and parameters. An address with an execution's id shows that instead.

import { live } from "../../api.js";
import { h, patch } from "../../dom.js";
import { card, command, created, elapsed, empty, pairs, pipelineHref, status, table } from "../../widgets.js";
import execution from "./execution.js";

export default async function pipeline(route) {
  if (route.tab) return execution(route);
  const page = h("div.page");
  await live(route.signal, async () => {
    const found = await route.get(["pipelines", route.name, "details"]);
    const defaults = found.parameters.map((parameter) => [parameter.name, String(parameter.default ?? "(required)")]);
    route.title = found.name;
    patch(page,
      h("header.title", h("div", h("h1", found.name),
        h("p.facts", h("span", `version ${found.version}`), h("span", "created ", created(found, found.now)),
          found.description && h("span", found.description)))),
      h("section.card.flush", executionTable(found)),
      defaults.length > 0 && card("Parameters", h("div.code", pairs(defaults))));
  });
  return page;
}

function executionTable({ name, executions, now }) {
  if (!executions.length) return empty("No executions yet", command(`trainshed pipelines ${name} --start`));
  const head = [h("th", "Execution"), h("th", "Status"), h("th.wide.number", "Version"), h("th.wide", "Started"), h("th.wide.number", "Duration")];
  return table("Executions", head, executions.map((each) => {
    const settings = Object.entries(each.parameters).map(([parameter, value]) => `${parameter}=${value}`).join(" ");
    return h("tr", { "data-key": each.id },
      h("td.job", h("a.name", { href: pipelineHref(name, each.id) }, each.id), settings && h("small", { title: settings }, settings)),
      h("td", status(each)),
      h("td.wide.number", each.version),
      h("td.wide.muted", created(each, now)),
      h("td.wide.number", elapsed(each, now)));
  }));
}
