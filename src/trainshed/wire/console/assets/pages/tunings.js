// The list of tuning jobs.

import { live } from "../api.js";
import { h, patch } from "../dom.js";
import { number, words } from "../format.js";
import { pager } from "../paging.js";
import { command, created, elapsed, empty, status, table, tuningHref } from "../widgets.js";

export default async function tunings(route) {
  route.title = "Tuning jobs";
  const list = h("section.card.flush");
  await live(route.signal, async () => {
    const { tuning_jobs, next, now } = await route.get(["tunings"], route.query);
    const rows = tuning_jobs.map((tuning) => h("tr", { "data-key": tuning.name },
      h("td.job", h("a.name", { href: tuningHref(tuning.name) }, tuning.name), h("small", words(tuning.strategy))),
      h("td", status(tuning)),
      h("td.wide", `${tuning.trial_count} of ${tuning.max_trials}`),
      h("td.wide", h("b", number(tuning.best, 6)), h("small", ` ${tuning.objective}`)),
      h("td.wide.muted", created(tuning, now)), h("td.wide.number", elapsed(tuning, now))));
    const head = [h("th", "Tuning job"), h("th", "Status"), ["Trials", "Best", "Created"].map((title) => h("th.wide", title)), h("th.wide.number", "Duration")];
    patch(list,
      rows.length ? table("Tuning jobs", head, rows) : empty("No tuning jobs yet",
        h("p", "Run a launcher that uses HyperparameterTuner, or tune a script directly."), command("trainshed run tuner.py\ntrainshed tune --help")),
      pager("#/tuning", route.query, next));
  });
  return h("div.page", h("header.title", h("h1", "Tuning jobs")), list);
}
