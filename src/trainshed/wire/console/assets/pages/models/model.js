// One registered model: its metrics, its origin, its files, and the buttons that approve and reject it.
// A group's name has the same kind of address, and gives the list of its versions.

import { live, post } from "../../api.js";
import { h, patch } from "../../dom.js";
import { bytes, dateTime, number, words } from "../../format.js";
import { endpointHref, link, modelHref } from "../../links.js";
import { askToConfirm } from "../../widgets/dialog.js";
import {
  card,
  command,
  factsLine,
  noticesCard,
  pairs,
  stackedPairs,
  valueCard,
} from "../../widgets/layout.js";
import { originTree } from "../../widgets/origin.js";
import { createdAgo, submitterFact } from "../../widgets/status.js";
import { approvalBadge, groupView } from "./list.js";

// By the approval that a button sets.
const DECISIONS = {
  approved: { verb: "Approve", text: "Models, endpoints and transform jobs can then be made from it." },
  rejected: { verb: "Reject", text: "No new model can then be made from it. Endpoints that serve it go on." },
};

export default async function modelPage(route) {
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

function packageView(model, refresh) {
  const metrics = Object.entries(model.metrics).map(([name, value]) =>
    valueCard(name, h("b", number(value))),
  );
  const content = h(
    "div.page",
    h("div.values", metrics),
    model.origin.length > 0 && card("Origin", originTree(model.origin)),
    model.files.length > 0 &&
      card("Its own copies, which never change", stackedPairs(model.files.map(copyPair))),
  );
  return [header(model, refresh), h("div.columns", content, h("aside.page", sideCards(model)))];
}

function header(model, refresh) {
  const title = h("div.named", h("h1", model.name), approvalBadge(model.approval));
  const facts = factsLine(
    model.group && [`version ${model.version} of `, link(modelHref(model.group), model.group)],
    ["registered ", createdAgo(model, model.now)],
    submitterFact(model),
  );
  const choices = Object.keys(DECISIONS).filter((approval) => approval !== model.approval);
  const buttons = choices.map((approval) => decisionButton(model.name, approval, refresh));
  return h(
    "header.title",
    h("div", title, facts, model.description && h("p", model.description)),
    h("div.actions", !model.is_read_only && buttons),
  );
}

function decisionButton(name, approval, refresh) {
  const { verb, text } = DECISIONS[approval];
  function onclick() {
    const reason = h("input", { type: "text", maxlength: 1024 });
    askToConfirm({
      title: `${verb} ${name}?`,
      text: [text, h("label.reason", "Reason (optional)", reason)],
      verb,
      danger: approval === "rejected",
      async action() {
        await post(["models", name, "approval"], JSON.stringify({ approval, description: reason.value }));
        await refresh();
      },
    });
  }
  return h("button", { class: approval === "approved" && "primary", onclick }, verb);
}

function copyPair({ role, copy, size_bytes, has_changed }) {
  const warning = has_changed ? ". The original has changed or gone." : "";
  return [`${words(role)}, ${bytes(size_bytes)}${warning}`, h("code", copy)];
}

function sideCards({ name, arn, group, approval, notices, decisions, endpoints, images, metadata }) {
  const isDeployable = images.length > 0 && (!group || approval === "approved");
  const endpointLinks = endpoints.map((endpoint) => h("p", link(endpointHref(endpoint), endpoint)));
  const imagePairs = images.map((image) => ["Image", h("code", image)]);
  return [
    noticesCard(notices),
    decisions.length > 0 && card("Approval", h("ol.decisions", decisions.toReversed().map(decisionItem))),
    endpoints.length > 0 && card("Endpoints", endpointLinks),
    endpoints.length === 0 && isDeployable && card("Deploy it", command(`trainshed deploy ${name}`)),
    Object.keys(metadata).length > 0 && card("Metadata", pairs(Object.entries(metadata))),
    card("Package", stackedPairs([["ARN", h("code", arn)], ...imagePairs])),
  ];
}

function decisionItem({ approval, by, at, description }) {
  const whoAndWhen = h("small", `${by}, ${dateTime(at)}`);
  return h("li", approvalBadge(approval), " ", whoAndWhen, description && h("p", description));
}
