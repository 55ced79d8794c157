// One endpoint: what is wrong with it, its traffic, its replicas and their logs, and a form that sends it a request.

import { api, live } from "../api.js";
import { chart, seriesColour, swatch } from "../chart.js";
import { h, patch } from "../dom.js";
import { ago, bytes, clock, dateTime, latency, number, replicaCounts, words } from "../format.js";
import { logRow } from "../log.js";
import { card, command, created, diagnosisCard, jobHref, pairs, status, table, withCode } from "../widgets.js";
import { originCards } from "./origin.js";

const TAIL_ROWS = 12;
const MINUTE_S = 60;
const MINUTES_SHOWN = 60;
const TIME = { label: "time", format: (at) => clock(at).slice(0, 5), steps: "minutes" };

export default async function endpoint(route) {
  const [top, trouble, totals, below, side] = [h("div.page"), h("div.page"), h("div.values"), h("div.page"), h("aside.page")];
  const requests = figure(route, "Requests a minute");
  const latencies = figure(route, "Model latency");
  const origins = h("div.page");
  let latest; // The endpoint's details, as of the last refresh.
  let explained; // The failures whose diagnoses are shown.
  let tracedConfig; // The config whose models' origins are shown.

  /** A diagnosis reads logs, so it is asked for only when there is a new failure. */
  async function explain({ name, status: state, config_name, problem, replicas, failed_requests }) {
    const failures = JSON.stringify([state, config_name, problem, failed_requests[0]?.at, replicas.findLast((each) => each.failure)?.name]);
    if (failures === explained) return;
    const { problems } = await route.get(["endpoints", name, "problems"]);
    explained = failures;
    patch(trouble, problems.map(problemCard));
  }

  await live(route.signal, async () => {
    latest = await route.get(["endpoints", route.name, "details"]);
    const newest = latest.replicas.at(-1);
    const tail = newest && (await route.get(["jobs", newest.address, "log-rows"]));
    patch(top, header(latest));
    patch(totals, figures(latest.traffic));
    drawTraffic(latest, requests, latencies);
    patch(below, failedRequests(latest), replicaTable(latest), tail?.rows.length > 0 && latestOutput(newest, tail));
    patch(side, facts(latest));
    if (tracedConfig !== latest.config_name) {
      patch(origins, originCards((await route.get(["endpoints", latest.name, "origin"])).models));
      tracedConfig = latest.config_name;
    }
    await explain(latest);
  });
  route.title = latest.name;
  const takesRequests = !latest.is_read_only && !latest.is_asynchronous;
  return h("div.page", top,
    h("div.columns",
      h("div.page", totals, h("div.charts", requests.element, latencies.element), takesRequests && requestForm(route, latest), trouble, below, origins),
      side));
}

const header = (endpoint) => h("header.title", h("div",
  h("div.named", h("h1", endpoint.name), status(endpoint)),
  h("p.facts", h("span", replicaCounts(endpoint)), h("span", "created ", created(endpoint, endpoint.now)),
    endpoint.submitted_by !== "owner" && h("span", `by ${endpoint.submitted_by}`)),
  endpoint.problem && h("p.problem", endpoint.problem.split("\n")[0])));

const figures = ({ invocations, errors, p50_ms, p99_ms }) =>
  [["Requests", number(invocations)], ["Errors", number(errors)], ["Median latency", latency(p50_ms)], ["99th percentile", latency(p99_ms)]]
    .map(([title, value]) => h("div.card", h("span", title), h("b", value)));

/** Returns a chart of the last hour, as its `element` and a function that draws it. */
function figure(route, title) {
  const plot = chart(route.signal, 160);
  const legend = h("div.legend");
  plot.element.ariaLabel = `${title}, in the last hour`;
  const element = h("figure.card", h("figcaption", h("h3", title)), plot.element, legend);
  function draw(y, series) {
    element.hidden = series[0].x.length === 0;
    patch(legend, series.map(({ colour, label }) => h("span", swatch(colour), label)));
    if (!element.hidden) plot.draw({ x: TIME, y: { ...y, fromZero: true }, series });
  }
  return { element, draw };
}

function drawTraffic({ minutes, now, created_at }, requests, latencies) {
  const last = Math.floor(now / MINUTE_S);
  const first = Math.max(Math.floor(created_at / MINUTE_S) - 1, last - MINUTES_SHOWN + 1);
  const every = Array.from({ length: last - first + 1 }, (_, index) => (first + index) * MINUTE_S);
  const byStart = new Map(minutes.map((minute) => [minute.at, minute]));
  const counts = (label, field, colour) => ({ label, colour, x: every, y: every.map((at) => byStart.get(at)?.[field] ?? 0) });
  requests.draw({ label: "requests", steps: "whole" }, [counts("Requests", "invocations", seriesColour(0)), counts("Errors", "errors", "--bad")]);

  const timed = minutes.filter((minute) => minute.p50_ms != null);
  const starts = timed.map((minute) => minute.at);
  const times = (label, field, colour) => ({ label, colour, x: starts, y: timed.map((minute) => minute[field]) });
  latencies.draw({ label: "latency", format: latency }, [times("Median", "p50_ms", seriesColour(2)), times("99th percentile", "p99_ms", seriesColour(1))]);
}

function problemCard({ title, at, diagnosis, traceback, replica }) {
  const linkTo = (line) => ({ href: jobHref(replica, "logs", { line }) });
  const element = diagnosisCard(diagnosis, linkTo, `${title} ${dateTime(at)}`);
  element.dataset.key = String(at);
  if (traceback.length) element.append(h("details.traceback", h("summary", "Traceback"), command(traceback.join("\n"))));
  return element;
}

/** The form is built once, so that a refresh of the page leaves what is being typed alone. */
function requestForm(route, { name, variants, is_multi_model }) {
  const text = (value, placeholder) => h("input", { type: "text", value, placeholder, spellcheck: "false" });
  const body = h("textarea", {
    "aria-label": "Body", placeholder: "[[5.1, 3.5, 1.4, 0.2]]", spellcheck: "false",
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && button.click(),
  });
  const contentType = text("application/json");
  const accept = text("", "The model's own");
  const targetModel = text("", "model.tar.gz");
  const variant = h("select", h("option", { value: "" }, "By weight"), variants.map((each) => h("option", each.name)));
  const button = h("button.primary", { onclick: send }, "Send");
  const result = h("div", { "aria-live": "polite" });

  async function send() {
    button.disabled = true;
    const request = {
      body: body.value, content_type: contentType.value.trim(), accept: accept.value.trim(), variant: variant.value, target_model: targetModel.value,
    };
    try {
      const answer = await api(["endpoints", name, "send-text"], {}, { method: "POST", body: JSON.stringify(request), signal: route.signal });
      patch(result, answer.error ? h("b.problem", answer.error) : h("small", answerFacts(answer)), command(answer.text));
    } catch (error) {
      patch(result, h("p.problem", `${error.message} `, withCode(error.hint ?? "")));
    }
    button.disabled = false;
  }

  return h("section.card.request", { "aria-label": "Send a request" }, h("h2", "Send a request"), body,
    h("div.actions", h("label", "Content type", contentType), h("label", "Accept", accept),
      variants.length > 1 && h("label", "Variant", variant), is_multi_model && h("label", "Target model", targetModel), button),
    result);
}

function answerFacts({ content_type, size_bytes, took_s, variant, is_cut }) {
  const size = is_cut ? `the start of ${bytes(size_bytes)}` : bytes(size_bytes);
  return `${content_type ?? "No content type"}, ${size}, from ${variant} in ${latency(1000 * took_s)}`;
}

const tableCard = (title, head, rows) =>
  rows.length > 0 && h("section.card.flush", { "data-key": title }, h("div.heading", h("h2", title)), table(title, head, rows));

const failedRequests = ({ failed_requests }) => tableCard("Failed requests",
  [h("th", "Time"), h("th", "Error"), h("th.wide", "Request"), h("th", "Message")],
  failed_requests.map(({ at, code, content_type, size_bytes, message }) => h("tr",
    h("td.muted", { title: dateTime(at) }, clock(at)), h("td", code), h("td.wide.muted", `${content_type ?? "no type"}, ${bytes(size_bytes)}`),
    h("td.message", message.slice(0, 300)))));

const replicaTable = ({ replicas, now }) => tableCard("Replicas",
  [h("th", "Replica"), h("th", "Status"), h("th.wide", "Started"), h("th", "Log")],
  replicas.toReversed().map(({ name, reference, state, waiting_for, failure, created_at }) => h("tr", { "data-key": name },
    h("td.job", h("a.name", { href: jobHref(reference) }, name), h("small", waiting_for ?? failure)),
    h("td", h("span.status", { class: state }, words(state))),
    h("td.wide.muted", ago(created_at, now)),
    h("td", h("a", { href: jobHref(reference, "logs") }, "Log")))));

const latestOutput = ({ name, reference }, tail) => h("section.card.flush", { "data-key": "output" },
  h("div.heading", h("h2", `Latest output of ${name}`), h("a", { href: jobHref(reference, "logs") }, "Whole log")),
  h("div.log.tail", { style: `--digits: ${String(tail.total).length}` },
    tail.rows.slice(-TAIL_ROWS).map((row) => logRow(row, jobHref(reference, "logs", { line: row.line })))));

const facts = ({ notices, variants }) => [
  notices.length > 0 && card("Notices", h("ul.notices", notices.map((notice) => h("li", withCode(notice))))),
  variants.map((variant) => card(`Variant ${variant.name}`,
    pairs([
      ["Instances", variant.instance_type], ["Replicas", replicaCounts(variant)], ["Weight", number(variant.weight)],
      ["Requests", number(variant.traffic.invocations)], ["Errors", number(variant.traffic.errors)], ["Median latency", latency(variant.traffic.p50_ms)],
    ]),
    h("div.stacked", pairs([
      ["Model", h("code", variant.model)], ...variant.images.map((image) => ["Image", h("code", image)]), ...variant.model_data.map((uri) => ["Files", h("code", uri)]),
    ])))),
];
