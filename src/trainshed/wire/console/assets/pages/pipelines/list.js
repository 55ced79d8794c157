// The list of pipelines, each with its newest execution.

import { live } from "../../api.js";
import { h, patch } from "../../dom.js";
import { pager } from "../../paging.js";
import { command, created, elapsed, empty, pipelineHref, status, table } from "../../widgets.js";

export default async function pipelines(route) {
  route.title = "Pipelines";
  const list = h("section.card.flush");
  await live(route.signal, async () => {
    const { pipelines: found, next, now } = await route.get(["pipelines"], { after: route.query.after });
    const head = [h("th", "Pipeline"), h("th", "Latest execution"), h("th.wide", "Started"), h("th.wide.number", "Duration")];
    patch(list, found.length
      ? table("Pipelines", head, found.map((pipeline) => row(pipeline, now)))
      : empty("No pipelines yet", h("p", "Call pipeline.upsert() in a launcher."), command("trainshed run pipeline.py")),
    pager("#/pipelines", route.query, next));
  });
  return h("div.page", h("header.title", h("h1", "Pipelines")), list);
}

function row({ name, description, latest }, now) {
  return h("tr", { "data-key": name },
    h("td.job", h("a.name", { href: pipelineHref(name) }, name), description && h("small", description)),
    h("td", latest ? h("a", { href: pipelineHref(name, latest.id) }, status(latest)) : h("span.muted", "None")),
    h("td.wide.muted", latest && created(latest, now)),
    h("td.wide.number", latest && elapsed(latest, now)));
}
