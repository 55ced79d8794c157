// What the pages of experiments share.

import { withQuery } from "../../api.js";
import { h } from "../../dom.js";
import { usersHyperparameters } from "../../format.js";
import { status } from "../../widgets.js";

const ADDED = "SageMaker."; // Starts the names of the parameters and files that the service records for a job.

export const experimentHref = (name) => `#/experiments/${encodeURIComponent(name)}`;
export const runsHref = (experiment, names) => withQuery(`${experimentHref(experiment)}/runs`, { runs: names.join(",") });
export const runStatus = (run) => (run.status ? status(run) : h("span.muted", "–"));

/** Returns a run's name as its author wrote it. The SDK puts the experiment's name before that. */
export function runLabel(experiment, run) {
  const prefix = `${experiment}-`.toLowerCase();
  return run.display_name === run.name && run.name.startsWith(prefix) ? run.name.slice(prefix.length) : run.display_name;
}

/** Returns a map of the parameters that the user gave a run or its jobs, as texts. */
export function parametersOf(run) {
  const given = Object.entries(run.parameters).filter(([name]) => !name.startsWith(ADDED));
  return usersHyperparameters({ hyperparameters: Object.fromEntries(given.map(([name, value]) => [name, String(value)])) });
}

/** Returns a map of the parameters that describe a job's image and instances. */
export function setupOf(run) {
  const added = Object.entries(run.parameters).filter(([name]) => name.startsWith(ADDED));
  return new Map(added.map(([name, value]) => [shortName(name), String(value)]));
}

/** Turns a name such as SageMaker.InstanceType into "Instance Type", and leaves a user's own as it is. */
export const shortName = (name) => (name.startsWith(ADDED) ? name.slice(ADDED.length).replace(/(?<=[a-z])(?=[A-Z])/g, " ") : name);

/** Returns the keys of several maps, each once, in the order in which they first appear. */
export const keysOf = (maps) => [...new Set(maps.flatMap((map) => [...map.keys()]))];

export const differ = (maps, key) => new Set(maps.map((map) => map.get(key))).size > 1;
