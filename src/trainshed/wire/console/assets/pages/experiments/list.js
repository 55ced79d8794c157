// The list of experiments.

import { live, showTrouble } from "../../api.js";
import { h, patch } from "../../dom.js";
import { pager } from "../../paging.js";
import { command, created, empty, searchBox, table } from "../../widgets.js";
import { experimentHref } from "./common.js";

export default async function experiments(route) {
  route.title = "Experiments";
  const list = h("section.card.flush");
  let asked = 0;

  async function refresh() {
    const turn = ++asked;
    const { experiments: found, next, now } = await route.get(["experiments"], route.query);
    if (turn !== asked) return; // A later search has overtaken this one.
    const head = [h("th", "Experiment"), h("th.wide", "Created by"), h("th", "Created")];
    const rows = found.map((each) => h("tr", { "data-key": each.name },
      h("td.job", h("a.name", { href: experimentHref(each.name) }, each.display_name), each.description && h("small", each.description)),
      h("td.wide.muted", each.created_by), h("td.muted", created(each, now))));
    patch(list, rows.length ? table("Experiments", head, rows) : nothing(), pager("#/experiments", route.query, next));
  }

  function search(q) {
    route.setQuery({ q, after: null, page: null });
    refresh().catch(showTrouble);
  }

  const nothing = () => (route.query.q || route.query.after
    ? empty("No experiment matches", h("p", "Try another part of its name."))
    : empty("No experiments yet", h("p", "Run a program that uses the SDK's Run."), command("trainshed run launch.py")));

  await live(route.signal, refresh);
  return h("div.page", h("header.title", h("h1", "Experiments"), searchBox("Search experiments", route.query.q, search)), list);
}
