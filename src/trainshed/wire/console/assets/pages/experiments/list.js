// The list of experiments.

import { live, newestOnly, showTrouble } from "../../api.js";
import { h, patch } from "../../dom.js";
import { experimentHref, nameLink } from "../../links.js";
import { searchBox } from "../../widgets/inputs.js";
import { command, empty, table } from "../../widgets/layout.js";
import { FIRST_PAGE, pager } from "../../widgets/paging.js";
import { createdAgo } from "../../widgets/status.js";

export default async function experiments(route) {
  route.title = "Experiments";
  const { query } = route;
  const list = h("section.card.flush");
  const refresh = newestOnly(() => route.get(["experiments"], query), draw);

  function draw(page) {
    const content = page.experiments.length ? experimentTable(page) : noExperiments(query);
    patch(list, content, pager("#/experiments", query, page.next));
  }

  function search(q) {
    route.setQuery({ q, ...FIRST_PAGE });
    refresh().catch(showTrouble);
  }

  await live(route.signal, refresh);
  const header = h("header.title", h("h1", "Experiments"), searchBox("Search experiments", query.q, search));
  return h("div.page", header, list);
}

function experimentTable({ experiments, now }) {
  const head = [h("th", "Experiment"), h("th.wide", "Created by"), h("th", "Created")];
  const rows = experiments.map((experiment) => {
    const { name, display_name, description, created_by } = experiment;
    return h(
      "tr",
      { "data-key": name },
      h("td.job", nameLink(experimentHref(name), display_name), description && h("small", description)),
      h("td.wide.muted", created_by),
      h("td.muted", createdAgo(experiment, now)),
    );
  });
  return table("Experiments", head, rows);
}

function noExperiments(query) {
  if (query.q || query.after) return empty("No experiment matches", h("p", "Try another part of its name."));
  return empty(
    "No experiments yet",
    h("p", "Run a program that uses the SDK's Run."),
    command("trainshed run launch.py"),
  );
}
