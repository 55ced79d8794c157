// The list of pipelines, each with its newest execution.

import { live } from "../../api.js";
import { h, patch } from "../../dom.js";
import { link, nameLink, pipelineHref } from "../../links.js";
import { command, empty, table } from "../../widgets/layout.js";
import { pager } from "../../widgets/paging.js";
import { createdAgo, elapsed, statusBadge } from "../../widgets/status.js";

export default async function pipelines(route) {
  route.title = "Pipelines";
  const list = h("section.card.flush");
  await live(route.signal, async () => {
    const page = await route.get(["pipelines"], { after: route.query.after });
    patch(list, pipelineTable(page), pager("#/pipelines", route.query, page.next));
  });
  return h("div.page", h("header.title", h("h1", "Pipelines")), list);
}

function pipelineTable({ pipelines, now }) {
  if (!pipelines.length) {
    return empty(
      "No pipelines yet",
      h("p", "Call pipeline.upsert() in a launcher."),
      command("trainshed run pipeline.py"),
    );
  }
  const head = [
    h("th", "Pipeline"),
    h("th", "Latest execution"),
    h("th.wide", "Started"),
    h("th.wide.number", "Duration"),
  ];
  const rows = pipelines.map(({ name, description, latest }) =>
    h(
      "tr",
      { "data-key": name },
      h("td.job", nameLink(pipelineHref(name), name), description && h("small", description)),
      h("td", latest ? link(pipelineHref(name, latest.id), statusBadge(latest)) : h("span.muted", "None")),
      h("td.wide.muted", latest && createdAgo(latest, now)),
      h("td.wide.number", latest && elapsed(latest, now)),
    ),
  );
  return table("Pipelines", head, rows);
}
