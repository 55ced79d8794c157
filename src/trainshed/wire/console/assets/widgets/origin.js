// Draws where a model came from, on the pages of a package and of an endpoint.
// It is a tree: each file, under it the jobs that wrote it, and under each job the files that it read.

import { h } from "../dom.js";
import { dateTime, words } from "../format.js";
import { jobHref, link, parentLink } from "../links.js";

export const originTree = (sources) => h("ul.origin", sources.map(sourceItem));

function sourceItem({ role, name, uri, change, jobs, repacked_from }) {
  const isUntraced = role === "model" && !repacked_from && jobs.length === 0;
  return h(
    "li",
    [h("b", `${words(role)} ${name}`.trim()), " ", h("code", uri)],
    change && [" ", h("span.tag", `${words(change)} since`)],
    repacked_from && h("div.maker", h("p", "Repacked by the SDK from"), originTree([repacked_from])),
    isUntraced && h("p.maker.muted", "No job here is known to have written it."),
    jobs.map(jobItem),
  );
}

function jobItem({ kind, name, reference, parent, hyperparameters, ended_at, sources }) {
  const job = reference
    ? link(jobHref(reference), name)
    : [h("b", name), " ", h("span.tag", "Deleted since")];
  const settings = Object.entries(hyperparameters)
    .map(([key, value]) => `${key}=${value}`)
    .join("  ");
  return h(
    "div.maker",
    h("p", `Written by the ${kind} job `, job, parent && [", ", parentLink(parent)]),
    h("small", dateTime(ended_at), settings && ` · ${settings}`),
    originTree(sources),
  );
}
