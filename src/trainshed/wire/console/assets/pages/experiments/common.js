// What the pages of experiments share.

import { number, usersHyperparameters } from "../../format.js";
import { dash } from "../../widgets/layout.js";
import { statusBadge } from "../../widgets/status.js";

const ADDED = "SageMaker."; // Starts the names of the parameters and files that the service records for a job.

export const runStatus = (run) => (run.status ? statusBadge(run) : dash());

/** Returns a run's name as its author wrote it. The SDK puts the experiment's name before that. */
export function runLabel(experiment, run) {
  const prefix = `${experiment}-`.toLowerCase();
  const hasPrefix = run.display_name === run.name && run.name.startsWith(prefix);
  return hasPrefix ? run.name.slice(prefix.length) : run.display_name;
}

/** Returns a map of the parameters that the user gave a run or its jobs, as texts. */
export function parametersOf(run) {
  const given = Object.entries(run.parameters).filter(([name]) => !name.startsWith(ADDED));
  return usersHyperparameters(Object.fromEntries(given.map(([name, value]) => [name, String(value)])));
}

/** Returns a map of the parameters that describe a job's image and instances. */
export function setupOf(run) {
  const added = Object.entries(run.parameters).filter(([name]) => name.startsWith(ADDED));
  return new Map(added.map(([name, value]) => [shortName(name), String(value)]));
}

/** Returns a map of each metric's last value, as text. */
export function latestValuesOf(run) {
  return new Map(Object.entries(run.metrics).map(([name, value]) => [name, number(value, 6)]));
}

/** Turns a name such as SageMaker.InstanceType into "Instance Type", and leaves a user's own as it is. */
export function shortName(name) {
  if (!name.startsWith(ADDED)) return name;
  return name.slice(ADDED.length).replace(/(?<=[a-z])(?=[A-Z])/g, " ");
}
