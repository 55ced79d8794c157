// What the pages of experiments share.

import { withQuery } from "../../api.js";
import { h } from "../../dom.js";
import { usersHyperparameters } from "../../format.js";
import { status } from "../../widgets.js";

export const experimentHref = (name) => `#/experiments/${encodeURIComponent(name)}`;
export const runsHref = (experiment, names) => withQuery(`${experimentHref(experiment)}/runs`, { runs: names.join(",") });
export const runStatus = (run) => (run.status ? status(run) : h("span.muted", "–"));

/** Returns a run's name as its author wrote it. The SDK puts the experiment's name before that. */
export function runLabel(experiment, run) {
  const prefix = `${experiment}-`.toLowerCase();
  return run.display_name === run.name && run.name.startsWith(prefix) ? run.name.slice(prefix.length) : run.display_name;
}

/** Returns a map of a run's parameters as texts, without those that the SDK adds to a job for its own use. */
export function parametersOf(run) {
  const texts = Object.entries(run.parameters).map(([name, value]) => [name, String(value)]);
  return usersHyperparameters({ hyperparameters: Object.fromEntries(texts) });
}

/** Returns the keys of several maps, each once, in the order in which they first appear. */
export const keysOf = (maps) => [...new Set(maps.flatMap((map) => [...map.keys()]))];

export const differ = (maps, key) => new Set(maps.map((map) => map.get(key))).size > 1;
