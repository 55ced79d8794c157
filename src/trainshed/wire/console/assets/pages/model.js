// One registered model: its metrics, its origin, its files, and the buttons that approve and reject it.
// A group's name has the same kind of address, and gives the list of its versions.

import { api, live } from "../api.js";
import { h, patch } from "../dom.js";
import { bytes, dateTime, number, words } from "../format.js";
import { card, command, confirmed, created, endpointHref, pairs, withCode } from "../widgets.js";
import { approvalBadge, groupView } from "./models.js";
import { modelHref, originTree } from "./origin.js";

// By the approval that a button sets.
const DECISIONS = {
  approved: { verb: "Approve", text: "Models, endpoints and transform jobs can then be made from it." },
  rejected: { verb: "Reject", text: "No new model can then be made from it. Endpoints that serve it go on." },
};

export default async function model(route) {
  const name = route.tab ? `${route.name}/${route.tab}` : route.name; // The address ends with GROUP/VERSION.
  const page = h("div.page");
  async function refresh() {
    const found = await route.get(["models", name]);
    route.title = found.name;
    patch(page, found.versions ? groupView(found) : packageView(found, refresh));
  }
  await live(route.signal, refresh);
  return page;
}

const packageView = (found, refresh) => [
  header(found, refresh),
  h("div.columns",
    h("div.page",
      h("div.values", Object.entries(found.metrics).map(([name, value]) => h("div.card", h("span", name), h("b", number(value))))),
      found.origin.length > 0 && card("Origin", originTree(found.origin)),
      found.files.length > 0 && copies(found)),
    h("aside.page", facts(found))),
];

function header(found, refresh) {
  const choices = found.is_read_only ? [] : Object.keys(DECISIONS).filter((approval) => approval !== found.approval);
  const button = (approval) =>
    h("button", { class: approval === "approved" && "primary", onclick: () => decide(found.name, approval, refresh) }, DECISIONS[approval].verb);
  return h("header.title",
    h("div",
      h("div.named", h("h1", found.name), approvalBadge(found.approval)),
      h("p.facts",
        found.group && h("span", `version ${found.version} of `, h("a", { href: modelHref(found.group) }, found.group)),
        h("span", "registered ", created(found, found.now)), found.submitted_by !== "owner" && h("span", `by ${found.submitted_by}`)),
      found.description && h("p", found.description)),
    h("div.actions", choices.map(button)));
}

function decide(name, approval, refresh) {
  const { verb, text } = DECISIONS[approval];
  const reason = h("input", { type: "text", maxlength: 1024 });
  confirmed({
    title: `${verb} ${name}?`, verb, danger: approval === "rejected",
    text: [text, h("label.reason", "Reason (optional)", reason)],
    async action() {
      await api(["models", name, "approval"], {}, { method: "POST", body: JSON.stringify({ approval, description: reason.value }) });
      await refresh();
    },
  });
}

const copies = ({ files }) => card("Its own copies, which never change",
  h("div.stacked", pairs(files.map(({ role, copy, size_bytes, has_changed }) => [
    `${words(role)}, ${bytes(size_bytes)}${has_changed ? ". The original has changed or gone." : ""}`, h("code", copy),
  ]))));

const facts = ({ name, arn, group, approval, notices, decisions, endpoints, images, metadata }) => [
  notices.length > 0 && card("Notices", h("ul.notices", notices.map((notice) => h("li", withCode(notice))))),
  decisions.length > 0 && card("Approval", h("ol.decisions", decisions.toReversed().map((decision) => h("li",
    approvalBadge(decision.approval), " ", h("small", `${decision.by}, ${dateTime(decision.at)}`),
    decision.description && h("p", decision.description))))),
  endpoints.length > 0 && card("Endpoints", endpoints.map((endpoint) => h("p", h("a", { href: endpointHref(endpoint) }, endpoint)))),
  images.length > 0 && endpoints.length === 0 && (!group || approval === "approved") && card("Deploy it", command(`trainshed deploy ${name}`)),
  Object.keys(metadata).length > 0 && card("Metadata", pairs(Object.entries(metadata))),
  card("Package", h("div.stacked", pairs([["ARN", h("code", arn)], ...images.map((image) => ["Image", h("code", image)])]))),
];
