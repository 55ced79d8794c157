// The list of endpoints.

import { live } from "../../api.js";
import { h, patch } from "../../dom.js";
import { latency, number, replicaCounts } from "../../format.js";
import { endpointHref, nameLink } from "../../links.js";
import { command, empty, table } from "../../widgets/layout.js";
import { createdAgo, statusBadge } from "../../widgets/status.js";

export default async function endpoints(route) {
  route.title = "Endpoints";
  const list = h("section.card.flush");
  await live(route.signal, async () => {
    patch(list, endpointTable(await route.get(["endpoints"])));
  });
  return h("div.page", h("header.title", h("h1", "Endpoints")), list);
}

function endpointTable({ endpoints, now }) {
  if (!endpoints.length) {
    return empty(
      "No endpoints yet",
      h("p", "Call deploy() in a launcher, or serve a job's model directly."),
      command("trainshed deploy last"),
    );
  }
  const head = [
    h("th", "Endpoint"),
    h("th", "Status"),
    h("th.wide", "Replicas"),
    ["Requests", "Errors", "Median", "99th percentile"].map((title) => h("th.wide.number", title)),
    h("th.wide", "Created"),
  ];
  const rows = endpoints.map((endpoint) => row(endpoint, now));
  return table("Endpoints", head, rows);
}

function row(endpoint, now) {
  const { name, problem, traffic } = endpoint;
  return h(
    "tr",
    { "data-key": name },
    h(
      "td.job",
      nameLink(endpointHref(name), name),
      problem && h("small.problem", { title: problem }, problem),
    ),
    h("td", statusBadge(endpoint)),
    h("td.wide", replicaCounts(endpoint)),
    h("td.wide.number", number(traffic.invocations)),
    h("td.wide.number", { class: traffic.errors ? "problem" : null }, number(traffic.errors)),
    h("td.wide.number", latency(traffic.p50_ms)),
    h("td.wide.number", latency(traffic.p99_ms)),
    h("td.wide.muted", createdAgo(endpoint, now)),
  );
}
