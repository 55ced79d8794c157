// The addresses of the console's pages, and links to them.
//
// A job's `name` here is whatever finds the job. Most often that is its `reference`, which is KIND/NAME where
// two kinds share a name.

import { withQuery } from "./api.js";
import { h } from "./dom.js";

export function jobHref(name, tab, query) {
  const path = `#/jobs/${encodeURIComponent(name)}`;
  return withQuery(tab ? `${path}/${tab}` : path, query);
}

export function pipelineHref(name, executionId) {
  const path = `#/pipelines/${encodeURIComponent(name)}`;
  return executionId ? `${path}/${executionId}` : path;
}

export const compareHref = (names) => withQuery("#/compare", { jobs: names.join(",") });
export const tuningHref = (name) => `#/tuning/${encodeURIComponent(name)}`;
export const endpointHref = (name) => `#/endpoints/${encodeURIComponent(name)}`;
export const modelHref = (name) => `#/models/${name.split("/").map(encodeURIComponent).join("/")}`;
export const experimentHref = (name) => `#/experiments/${encodeURIComponent(name)}`;
export const runsHref = (experiment, names) =>
  withQuery(`${experimentHref(experiment)}/runs`, { runs: names.join(",") });

export const link = (href, text) => h("a", { href }, text);

/** Returns a link in bold, such as the one that opens a table's row. */
export const nameLink = (href, text) => h("a.name", { href }, text);

export const jobLink = (name) => nameLink(jobHref(name), name);

/** Returns the words that say which tuning job, endpoint or execution made a job. */
export function parentLink({ kind, name }) {
  if (kind === "tuning") return ["trial of ", link(tuningHref(name), name)];
  if (kind === "endpoint") return ["replica of ", link(endpointHref(name), name)];
  if (kind === "pipeline-execution") {
    const [pipeline, id] = name.split("/execution/");
    return ["step of ", link(pipelineHref(pipeline, id), `${pipeline} ${id}`)];
  }
  return `part of ${name}`;
}
