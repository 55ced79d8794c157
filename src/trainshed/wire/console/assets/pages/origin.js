// Draws where a model came from, on the pages of a package and of an endpoint.
// It is a tree: each file, under it the jobs that wrote it, and under each job the files that it read.

import { h } from "../dom.js";
import { dateTime, words } from "../format.js";
import { card, jobHref, parentLink } from "../widgets.js";

export const modelHref = (name) => `#/models/${name.split("/").map(encodeURIComponent).join("/")}`;

export const originTree = (sources) => h("ul.origin", sources.map(sourceItem));

/** The cards of an endpoint's page, one for each of its models. */
export const originCards = (models) => models.map(({ model, packages, origin }) =>
  origin.length + packages.length > 0 && card(models.length > 1 ? `Origin of ${model}` : "Origin",
    packages.map((name) => h("p", "Model package ", h("a", { href: modelHref(name) }, name))),
    originTree(origin)));

function sourceItem({ role, name, uri, change, jobs, repacked_from }) {
  return h("li",
    h("b", `${words(role)} ${name}`.trim()), " ", h("code", uri), change && [" ", h("span.tag", `${words(change)} since`)],
    repacked_from && h("div.maker", h("p", "Repacked by the SDK from"), originTree([repacked_from])),
    role === "model" && !repacked_from && jobs.length === 0 && h("p.maker.muted", "No job here is known to have written it."),
    jobs.map(jobItem));
}

function jobItem({ kind, name, reference, parent, hyperparameters, ended_at, sources }) {
  const settings = Object.entries(hyperparameters).map(([key, value]) => `${key}=${value}`).join("  ");
  return h("div.maker",
    h("p", `Written by the ${kind} job `, reference ? h("a", { href: jobHref(reference) }, name) : [h("b", name), " ", h("span.tag", "Deleted since")],
      parent && [", ", parentLink(parent)]),
    h("small", dateTime(ended_at), settings && ` · ${settings}`),
    originTree(sources));
}
