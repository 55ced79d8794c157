// The list of tuning jobs.

import { live } from "../../api.js";
import { h, patch } from "../../dom.js";
import { number, words } from "../../format.js";
import { nameLink, tuningHref } from "../../links.js";
import { command, empty, table } from "../../widgets/layout.js";
import { pager } from "../../widgets/paging.js";
import { createdAgo, elapsed, statusBadge } from "../../widgets/status.js";

export default async function tunings(route) {
  route.title = "Tuning jobs";
  const list = h("section.card.flush");
  await live(route.signal, async () => {
    const page = await route.get(["tunings"], route.query);
    patch(list, tuningTable(page), pager("#/tuning", route.query, page.next));
  });
  return h("div.page", h("header.title", h("h1", "Tuning jobs")), list);
}

function tuningTable({ tuning_jobs, now }) {
  if (!tuning_jobs.length) {
    return empty(
      "No tuning jobs yet",
      h("p", "Run a launcher that uses HyperparameterTuner, or tune a script directly."),
      command("trainshed run tuner.py\ntrainshed tune --help"),
    );
  }
  const head = [
    h("th", "Tuning job"),
    h("th", "Status"),
    ["Trials", "Best", "Created"].map((title) => h("th.wide", title)),
    h("th.wide.number", "Duration"),
  ];
  const rows = tuning_jobs.map((tuning) =>
    h(
      "tr",
      { "data-key": tuning.name },
      h("td.job", nameLink(tuningHref(tuning.name), tuning.name), h("small", words(tuning.strategy))),
      h("td", statusBadge(tuning)),
      h("td.wide", `${tuning.trial_count} of ${tuning.max_trials}`),
      h("td.wide", h("b", number(tuning.best, 6)), h("small", ` ${tuning.objective}`)),
      h("td.wide.muted", createdAgo(tuning, now)),
      h("td.wide.number", elapsed(tuning, now)),
    ),
  );
  return table("Tuning jobs", head, rows);
}
