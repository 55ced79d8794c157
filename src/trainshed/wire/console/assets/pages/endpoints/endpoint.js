// One endpoint: what is wrong with it, its traffic, its replicas and their logs, and a form for requests.

import { live } from "../../api.js";
import { h, patch } from "../../dom.js";
import { ago, bytes, clock, dateTime, latency, number, replicaCounts, words } from "../../format.js";
import { jobHref, link, modelHref, nameLink } from "../../links.js";
import { diagnosisCard } from "../../widgets/diagnosis.js";
import { card, command, factsLine, noticesCard, pairs, stackedPairs, table } from "../../widgets/layout.js";
import { latestOutput } from "../../widgets/log-rows.js";
import { originTree } from "../../widgets/origin.js";
import { createdFact, submitterFact, titleWithStatus } from "../../widgets/status.js";
import { requestForm } from "./request-form.js";
import { trafficView } from "./traffic.js";

const TAIL_ROWS = 12;

export default async function endpointPage(route) {
  const top = h("div.page");
  const traffic = trafficView(route.signal);
  const diagnoses = h("div.page");
  const tables = h("div.page");
  const origins = h("div.page");
  const side = h("aside.page");
  let endpoint; // Its details, as of the last refresh.
  let explained; // The failures whose diagnoses are shown.
  let tracedConfig; // The config whose models' origins are shown.

  /** Returns the card with the end of the newest replica's log, if there is any. */
  async function fetchOutput() {
    const newest = endpoint.replicas.at(-1);
    if (!newest) return null;
    const page = await route.get(["jobs", newest.address, "log-rows"]);
    const title = `Latest output of ${newest.name}`;
    return latestOutput({ title, reference: newest.reference, page, maxRows: TAIL_ROWS });
  }

  async function refreshOrigins() {
    if (endpoint.config_name === tracedConfig) return;
    const { models } = await route.get(["endpoints", endpoint.name, "origin"]);
    tracedConfig = endpoint.config_name;
    patch(origins, originCards(models));
  }

  /** A diagnosis reads logs, so it is asked for only when there is a new failure. */
  async function refreshDiagnoses() {
    const failures = failuresOf(endpoint);
    if (failures === explained) return;
    const { problems } = await route.get(["endpoints", endpoint.name, "problems"]);
    explained = failures;
    patch(diagnoses, problems.map(problemCard));
  }

  await live(route.signal, async () => {
    endpoint = await route.get(["endpoints", route.name, "details"]);
    const output = await fetchOutput();
    patch(top, header(endpoint));
    traffic.draw(endpoint);
    patch(tables, failedRequestTable(endpoint), replicaTable(endpoint), output);
    patch(side, noticesCard(endpoint.notices), endpoint.variants.map(variantCard));
    await refreshOrigins();
    await refreshDiagnoses();
  });
  route.title = endpoint.name;
  const takesRequests = !endpoint.is_read_only && !endpoint.is_asynchronous;
  const form = takesRequests && requestForm(route, endpoint);
  const content = h("div.page", traffic.elements, form, diagnoses, tables, origins);
  return h("div.page", top, h("div.columns", content, side));
}

/** Returns a text that changes whenever the endpoint has a new failure. */
function failuresOf({ status, config_name, problem, replicas, failed_requests }) {
  const failedReplica = replicas.findLast((replica) => replica.failure);
  return JSON.stringify([status, config_name, problem, failed_requests[0]?.at, failedReplica?.name]);
}

function header(endpoint) {
  const facts = factsLine(replicaCounts(endpoint), createdFact(endpoint), submitterFact(endpoint));
  const problem = endpoint.problem && h("p.problem", endpoint.problem.split("\n")[0]);
  return h("header.title", h("div", titleWithStatus(endpoint.name, endpoint), facts, problem));
}

function problemCard({ title, at, diagnosis, traceback, replica }) {
  const linkTo = (line) => ({ href: jobHref(replica, "logs", { line }) });
  const element = diagnosisCard(diagnosis, linkTo, `${title} ${dateTime(at)}`);
  element.dataset.key = String(at);
  if (traceback.length) {
    element.append(h("details.traceback", h("summary", "Traceback"), command(traceback.join("\n"))));
  }
  return element;
}

function failedRequestTable({ failed_requests }) {
  const head = [h("th", "Time"), h("th", "Error"), h("th.wide", "Request"), h("th", "Message")];
  const rows = failed_requests.map(({ at, code, content_type, size_bytes, message }) =>
    h(
      "tr",
      h("td.muted", { title: dateTime(at) }, clock(at)),
      h("td", code),
      h("td.wide.muted", `${content_type ?? "no type"}, ${bytes(size_bytes)}`),
      h("td.message", message.slice(0, 300)),
    ),
  );
  return tableCard("Failed requests", head, rows);
}

function replicaTable({ replicas, now }) {
  const row = ({ name, reference, state, waiting_for, failure, created_at }) =>
    h(
      "tr",
      { "data-key": name },
      h("td.job", nameLink(jobHref(reference), name), h("small", waiting_for ?? failure)),
      h("td", h("span.status", { class: state }, words(state))),
      h("td.wide.muted", ago(created_at, now)),
      h("td", link(jobHref(reference, "logs"), "Log")),
    );
  const head = [h("th", "Replica"), h("th", "Status"), h("th.wide", "Started"), h("th", "Log")];
  return tableCard("Replicas", head, replicas.toReversed().map(row));
}

function tableCard(title, head, rows) {
  if (!rows.length) return null;
  const heading = h("div.heading", h("h2", title));
  return h("section.card.flush", { "data-key": title }, heading, table(title, head, rows));
}

function variantCard(variant) {
  const { traffic } = variant;
  return card(
    `Variant ${variant.name}`,
    pairs([
      ["Instances", variant.instance_type],
      ["Replicas", replicaCounts(variant)],
      ["Weight", number(variant.weight)],
      ["Requests", number(traffic.invocations)],
      ["Errors", number(traffic.errors)],
      ["Median latency", latency(traffic.p50_ms)],
    ]),
    stackedPairs([
      ["Model", h("code", variant.model)],
      ...variant.images.map((image) => ["Image", h("code", image)]),
      ...variant.model_data.map((uri) => ["Files", h("code", uri)]),
    ]),
  );
}

/** Returns a card for each model of which anything is known. */
function originCards(models) {
  return models.map(({ model, packages, origin }) => {
    if (!origin.length && !packages.length) return null;
    const packageLinks = packages.map((name) => h("p", "Model package ", link(modelHref(name), name)));
    return card(models.length > 1 ? `Origin of ${model}` : "Origin", packageLinks, originTree(origin));
  });
}
