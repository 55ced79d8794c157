// One execution of a pipeline: a graph of its steps, and a table that says more of each.

import { live, post } from "../../api.js";
import { h, patch } from "../../dom.js";
import { duration } from "../../format.js";
import { endpointHref, jobHref, link, nameLink, pipelineHref, tuningHref } from "../../links.js";
import { askToConfirm } from "../../widgets/dialog.js";
import { icon } from "../../widgets/icons.js";
import { card, codePairs, factsLine, noticeBanners, table, withCode } from "../../widgets/layout.js";
import { createdAgo, elapsedFact, statusBadge, titleWithStatus } from "../../widgets/status.js";
import { stepGraph } from "./graph.js";

const DEFAULT_NAME = /^execution-\d+$/; // SageMaker's, for an execution that was given no display name.

export default async function executionPage(route) {
  const page = h("div.page");
  let execution; // Its details, as of the last refresh.
  let drawGraph; // An execution's steps never change, so they are laid out once.

  function draw() {
    const parameters = Object.entries(execution.parameters).map(([name, value]) => [name, String(value)]);
    const boxes = execution.steps.map((step) => box(step, execution.now));
    patch(
      page,
      header(execution),
      noticeBanners(execution.notices),
      execution.steps.filter((step) => step.status === "failed").map(failure),
      h("section.card.flush", { "data-key": "graph" }, drawGraph(boxes)),
      h("section.card.flush", { "data-key": "steps" }, stepTable(execution)),
      parameters.length > 0 && card("Parameters", codePairs(parameters)),
    );
  }

  await live(route.signal, async () => {
    execution = await route.get(["executions", `${route.name}/execution/${route.tab}`, "details"]);
    drawGraph ??= await stepGraph(execution.steps);
    draw();
    return !execution.ended_at;
  });
  addEventListener("resize", draw, { signal: route.signal });
  route.title = `${execution.pipeline} ${execution.id}`;
  return page;
}

function header(execution) {
  const { id, pipeline, display_name, source } = execution;
  const title = titleWithStatus([link(pipelineHref(pipeline), pipeline), ` ${id}`], execution);
  const facts = factsLine(
    !DEFAULT_NAME.test(display_name) && display_name,
    `version ${execution.version}`,
    ["started ", createdAgo(execution, execution.now), ` by ${execution.submitted_by}`],
    elapsedFact(execution),
    source && ["repeats a part of ", executionLink(pipeline, source)],
  );
  const canStop = execution.status === "executing" && !execution.is_read_only;
  const stop = canStop && h("button", { onclick: () => askToStop(id) }, icon("stop"), "Stop");
  return h("header.title", { "data-key": "title" }, h("div", title, facts), h("div.actions", stop));
}

function askToStop(id) {
  askToConfirm({
    title: `Stop ${id}?`,
    text: "Its running steps are stopped, and no more are started.",
    verb: "Stop execution",
    danger: true,
    action: () => post(["executions", id, "stop"]),
  });
}

const executionLink = (pipeline, id) => link(pipelineHref(pipeline, id), id);

function took(step, now) {
  if (step.started_at == null) return "";
  return duration((step.ended_at ?? now) - step.started_at);
}

/** Returns the address of the page for what the step made, or null if there is none. */
function hrefOf({ target, job }) {
  if (target?.kind === "tuning") return tuningHref(target.name);
  if (target?.kind === "endpoint") return endpointHref(target.name);
  return job ? jobHref(job) : null;
}

function failure(step) {
  return h(
    "section.diagnosis.cause",
    { "aria-label": `Failure of ${step.name}`, "data-key": `failure ${step.name}` },
    h("header", icon("alert"), h("h2", `Why ${step.name} failed`)),
    h("p.summary", step.cause || "The step gave no message."),
    step.job && link(jobHref(step.job), "Open its job"),
  );
}

/** Returns the step's box in the graph. */
function box(step, now) {
  const href = hrefOf(step);
  const remark = shortRemark(step, now);
  return h(
    href ? "a.box" : "div.box",
    { href, class: step.status, title: step.cache_miss ?? step.name, "data-key": step.name },
    h("b", step.name),
    h("small", step.type, remark && ` · ${remark}`),
    statusBadge(step),
  );
}

function shortRemark(step, now) {
  if (step.cached_from) return "cached";
  if (step.reused_from) return "kept";
  if (step.outcome != null) return String(step.outcome);
  return took(step, now);
}

function stepTable({ pipeline, steps, now }) {
  const head = [h("th", "Step"), h("th", "Status"), h("th.wide", "Type"), h("th.wide.number", "Duration")];
  const rows = steps.map((step) => {
    const href = hrefOf(step);
    const lines = remarks(step, pipeline).map((remark) => h("div", h("small", remark)));
    return h(
      "tr",
      { "data-key": step.name },
      h("td.message", href ? nameLink(href, step.name) : h("b", step.name), lines),
      h("td", statusBadge(step)),
      h("td.wide", step.type),
      h("td.wide.number", took(step, now)),
    );
  });
  return table("Steps", head, rows);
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
