// One execution of a pipeline: a graph of its steps, and a table that says more of each.

import { api, live } from "../../api.js";
import { h, patch } from "../../dom.js";
import { duration } from "../../format.js";
import {
  card, confirmed, created, elapsed, endpointHref, icon, jobHref, pairs, pipelineHref, status, table, tuningHref, withCode,
} from "../../widgets.js";
import { stepGraph } from "./graph.js";

const DEFAULT_NAME = /^execution-\d+$/; // SageMaker's, for an execution that was given no display name.

export default async function execution(route) {
  const page = h("div.page");
  let found;
  let graph; // An execution's steps never change, so they are laid out once.

  function draw() {
    const parameters = Object.entries(found.parameters).map(([name, value]) => [name, String(value)]);
    patch(page, header(found),
      found.notices.map((notice) => h("p.notice", icon("info"), h("span", withCode(notice)))),
      found.steps.filter((step) => step.status === "failed").map(failure),
      h("section.card.flush", { "data-key": "graph" }, graph(found.steps.map((step) => box(step, found.now)))),
      h("section.card.flush", { "data-key": "steps" }, stepTable(found)),
      parameters.length > 0 && card("Parameters", h("div.code", pairs(parameters))));
  }

  await live(route.signal, async () => {
    found = await route.get(["executions", `${route.name}/execution/${route.tab}`, "details"]);
    graph ??= await stepGraph(found.steps);
    draw();
    return !found.ended_at;
  });
  addEventListener("resize", draw, { signal: route.signal });
  route.title = `${found.pipeline} ${found.id}`;
  return page;
}

function header(found) {
  const { id, pipeline, source, now } = found;
  const stop = () => confirmed({
    title: `Stop ${id}?`, text: "Its running steps are stopped, and no more are started.", verb: "Stop execution", danger: true,
    action: () => api(["executions", id, "stop"], {}, { method: "POST" }),
  });
  return h("header.title", { "data-key": "title" },
    h("div", h("div.named", h("h1", h("a", { href: pipelineHref(pipeline) }, pipeline), ` ${id}`), status(found)),
      h("p.facts", !DEFAULT_NAME.test(found.display_name) && h("span", found.display_name), h("span", `version ${found.version}`),
        h("span", "started ", created(found, now), ` by ${found.submitted_by}`),
        h("span", `${found.ended_at ? "took" : "for"} ${elapsed(found, now)}`),
        source && h("span", "repeats a part of ", executionLink(pipeline, source)))),
    h("div.actions", found.status === "executing" && !found.is_read_only && h("button", { onclick: stop }, icon("stop"), "Stop")));
}

const executionLink = (pipeline, id) => h("a", { href: pipelineHref(pipeline, id) }, id);
const took = (step, now) => (step.started_at == null ? "" : duration((step.ended_at ?? now) - step.started_at));

/** Returns the address of the page for what the step made, or null if there is none. */
function hrefOf({ target, job }) {
  if (target?.kind === "tuning") return tuningHref(target.name);
  if (target?.kind === "endpoint") return endpointHref(target.name);
  return job ? jobHref(job) : null;
}

function failure(step) {
  return h("section.diagnosis.cause", { "aria-label": `Failure of ${step.name}`, "data-key": `failure ${step.name}` },
    h("header", icon("alert"), h("h2", `Why ${step.name} failed`)),
    h("p.summary", step.cause || "The step gave no message."),
    step.job && h("a", { href: jobHref(step.job) }, "Open its job"));
}

/** Returns the step's box in the graph. */
function box(step, now) {
  const href = hrefOf(step);
  const remark = shortRemark(step, now);
  return h(href ? "a.box" : "div.box", { href, class: step.status, title: step.cache_miss ?? step.name, "data-key": step.name },
    h("b", step.name),
    h("small", step.type, remark && ` · ${remark}`),
    status(step));
}

function shortRemark(step, now) {
  if (step.cached_from) return "cached";
  if (step.reused_from) return "kept";
  if (step.outcome != null) return String(step.outcome);
  return took(step, now);
}

function stepTable({ pipeline, steps, now }) {
  const head = [h("th", "Step"), h("th", "Status"), h("th.wide", "Type"), h("th.wide.number", "Duration")];
  return table("Steps", head, steps.map((step) => h("tr", { "data-key": step.name },
    h("td.message", hrefOf(step) ? h("a.name", { href: hrefOf(step) }, step.name) : h("b", step.name),
      remarks(step, pipeline).map((remark) => h("div", h("small", remark)))),
    h("td", status(step)),
    h("td.wide", step.type),
    h("td.wide.number", took(step, now)))));
}

/** Returns the lines that say where the step's result came from. */
function remarks(step, pipeline) {
  const lines = [];
  if (step.cached_from) lines.push(["Cache hit, from ", executionLink(pipeline, step.cached_from)]);
  if (step.cache_miss) lines.push(["Cache miss: ", withCode(step.cache_miss)]);
  if (step.reused_from) lines.push(["Kept from ", executionLink(pipeline, step.reused_from)]);
  if (step.callback) lines.push(["Waits for an answer to the token ", h("code", step.callback.token)]);
  if (step.outcome != null) lines.push(`The condition is ${step.outcome}.`);
  if (step.target && !hrefOf(step)) lines.push(`Made ${step.target.name}.`);
  if (step.attempt_count > 1) lines.push(`Attempt ${step.attempt_count}.`);
  return lines;
}
