// The list of endpoints.

import { live } from "../api.js";
import { h, patch } from "../dom.js";
import { latency, number, replicaCounts } from "../format.js";
import { command, created, empty, endpointHref, status, table } from "../widgets.js";

export default async function endpoints(route) {
  route.title = "Endpoints";
  const list = h("section.card.flush");
  await live(route.signal, async () => {
    const { endpoints: found, now } = await route.get(["endpoints"]);
    const head = [
      h("th", "Endpoint"), h("th", "Status"), h("th.wide", "Replicas"),
      ["Requests", "Errors", "Median", "99th percentile"].map((title) => h("th.wide.number", title)), h("th.wide", "Created"),
    ];
    patch(list, found.length
      ? table("Endpoints", head, found.map((endpoint) => row(endpoint, now)))
      : empty("No endpoints yet", h("p", "Call deploy() in a launcher, or serve a job's model directly."), command("trainshed deploy last")));
  });
  return h("div.page", h("header.title", h("h1", "Endpoints")), list);
}

function row(endpoint, now) {
  const { name, problem, traffic } = endpoint;
  return h("tr", { "data-key": name },
    h("td.job", h("a.name", { href: endpointHref(name) }, name), problem && h("small.problem", { title: problem }, problem)),
    h("td", status(endpoint)),
    h("td.wide", replicaCounts(endpoint)),
    h("td.wide.number", number(traffic.invocations)),
    h("td.wide.number", { class: traffic.errors ? "problem" : null }, number(traffic.errors)),
    h("td.wide.number", latency(traffic.p50_ms)),
    h("td.wide.number", latency(traffic.p99_ms)),
    h("td.wide.muted", created(endpoint, now)));
}
