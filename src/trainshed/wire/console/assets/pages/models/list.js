// The model registry's lists: all groups, and the versions of one group.

import { live } from "../../api.js";
import { h, patch } from "../../dom.js";
import { count, number } from "../../format.js";
import { link, modelHref, nameLink } from "../../links.js";
import { command, empty, factsLine, table } from "../../widgets/layout.js";
import { createdAgo } from "../../widgets/status.js";

const METRIC_COLUMNS = 4;
// Each approval's word, and the class that gives it its colour.
const APPROVALS = {
  approved: ["Approved", "completed"],
  rejected: ["Rejected", "failed"],
  pending_manual_approval: ["Pending", "queued"],
};

export default async function models(route) {
  route.title = "Models";
  const lists = h("div.page");
  await live(route.signal, async () => {
    const { groups, packages, now } = await route.get(["models"]);
    patch(
      lists,
      groups.length > 0 && h("section.card.flush", groupTable(groups, now)),
      packages.length > 0 &&
        h(
          "section.card.flush",
          h("div.heading", h("h2", "Packages without a group")),
          packageTable(packages, now),
        ),
      groups.length + packages.length === 0 && h("section.card", noModels()),
    );
  });
  return h("div.page", h("header.title", h("h1", "Models")), lists);
}

/** Returns the content of a group's page. */
export function groupView({ name, description, versions, version_count, now }) {
  return [
    h("header.title", h("div", h("h1", name), factsLine(count(version_count, "version"), description))),
    h(
      "section.card.flush",
      versions.length ? packageTable(versions, now) : empty("No versions yet"),
      versions.length < version_count && h("footer", `These are the newest ${number(versions.length)}.`),
    ),
  ];
}

export function approvalBadge(approval) {
  if (!approval) return null;
  const [word, tone] = APPROVALS[approval];
  return h("span.status", { class: tone }, word);
}

function noModels() {
  return empty(
    "No registered models yet",
    h("p", "Register a model in a launcher, or in a pipeline's step."),
    command('model.register(model_package_group_name="churn")'),
  );
}

function groupTable(groups, now) {
  const head = [
    h("th", "Group"),
    h("th", "Latest"),
    h("th.wide", "Latest approved"),
    h("th.wide.number", "Versions"),
    h("th.wide", "Registered"),
  ];
  const rows = groups.map(({ name, description, latest, latest_approved, version_count }) =>
    h(
      "tr",
      { "data-key": name },
      h("td.job", nameLink(modelHref(name), name), h("small", description)),
      h("td", latest ? [versionLink(latest.name), " ", approvalBadge(latest.approval)] : "–"),
      h("td.wide", latest_approved ? versionLink(latest_approved) : "–"),
      h("td.wide.number", number(version_count)),
      h("td.wide.muted", latest ? createdAgo(latest, now) : "–"),
    ),
  );
  return table("Groups", head, rows);
}

/** Takes the name of a package in a group, which is GROUP/VERSION. */
const versionLink = (name) => link(modelHref(name), `Version ${name.split("/")[1]}`);

/** Returns a table of packages, with a column for each of the first metrics. A phone shows only one of those. */
function packageTable(packages, now) {
  const allMetrics = new Set(packages.flatMap((each) => Object.keys(each.metrics)));
  const metrics = [...allMetrics].slice(0, METRIC_COLUMNS);
  const metricCell = (tag, index, text) => h(`${tag}.number`, { class: index > 0 && "wide" }, text);
  const head = [
    h("th", "Package"),
    h("th", "Status"),
    metrics.map((name, index) => metricCell("th", index, name)),
    h("th.wide", "By"),
    h("th.wide", "Registered"),
  ];
  const rows = packages.map((each) => {
    const label = each.version ? `Version ${each.version}` : each.name;
    return h(
      "tr",
      { "data-key": each.name },
      h("td.job", nameLink(modelHref(each.name), label), h("small", each.description)),
      h("td", approvalBadge(each.approval)),
      metrics.map((name, index) => metricCell("td", index, number(each.metrics[name]))),
      h("td.wide.muted", each.submitted_by),
      h("td.wide.muted", createdAgo(each, now)),
    );
  });
  return table("Packages", head, rows);
}
