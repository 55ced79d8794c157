// A grid with one chart for each metric, for one job or for several.

import { chart, swatch } from "./chart.js";
import { h, patch } from "./dom.js";
import { bytes, duration, number } from "./format.js";
import { checkbox, select } from "./widgets.js";

const RESOURCES = new Map([
  ["gpu_percent", { label: "GPU", format: (value) => `${number(value, 3)}%` }],
  ["gpu_memory_bytes", { label: "GPU memory", format: bytes }],
  ["cpu_cores", { label: "CPU cores", format: (value) => number(value, 3) }],
  ["memory_bytes", { label: "Memory", format: bytes }],
]);
const rank = (name) => [/loss/i, /acc|auc|f1|score|reward/i, /./s].findIndex((pattern) => pattern.test(name));

/** `draw(curves)` takes the service's curves, each with a `label`, a `colour` and the time that it `starts_at`. */
export function curveGrids(route, { several = false } = {}) {
  const { query, signal } = route;
  const figures = new Map();
  const [values, metrics, resources] = [h("div.values"), h("div.charts"), h("div.charts.small")];
  let shown = [];
  const change = (changes) => (route.setQuery(changes), draw(shown));
  const controls = h("div.controls",
    h("label.check", "Smoothing", h("input", {
      type: "range", min: 0, max: 0.95, step: 0.05, value: query.smooth ?? 0,
      oninput: ({ target }) => change({ smooth: +target.value ? target.value : null }),
    })),
    checkbox("Log scale", !!query.log, (on) => change({ log: on ? 1 : null })),
    select("Horizontal axis", [["", "By step"], ["time", "By time"]], query.x ?? "", (x) => change({ x })));
  const metricsPart = h("section", { "aria-label": "Metrics" }, h("div.heading", h("h2", "Metrics"), controls), metrics, values);
  const resourcesPart = h("section", { "aria-label": "Resources" }, h("div.heading", h("h2", "Resources")), resources);

  function draw(curves) {
    shown = curves;
    const groups = (list) => [...Map.groupBy(list, (curve) => curve.name)];
    const found = groups(curves.filter((curve) => curve.source !== "resource")).sort(([a], [b]) => rank(a) - rank(b));
    const isCurve = ([, group]) => group.some((curve) => curve.count > 1);
    const used = groups(curves.filter((curve) => curve.source === "resource" && RESOURCES.has(curve.name))).filter(isCurve);
    fill(metrics, found.filter(isCurve).map(([name, group]) => figure(`metric ${name}`, name, group, metricSpec(name, group))));
    fill(resources, used.map(([name, group]) => figure(name, RESOURCES.get(name).label, group, resourceSpec(name, group))));
    const singles = several ? [] : found.filter((entry) => !isCurve(entry));
    patch(values, singles.map(([name, [curve]]) => h("div.card", h("span", name), h("b", number(curve.value[0], 6)))));
    controls.hidden = !metrics.children.length;
    metricsPart.hidden = controls.hidden && !singles.length;
    resourcesPart.hidden = !used.length;
  }

  function figure(key, title, group, spec) {
    if (!figures.has(key)) {
      const [caption, legend, plot] = [h("figcaption"), h("div.legend"), chart(signal, spec.height)];
      figures.set(key, { caption, legend, plot, element: h("figure.card", caption, plot.element, legend) });
    }
    const { caption, legend, plot, element } = figures.get(key);
    const gist = (curve) => (curve.source === "resource" ? `peak ${spec.y.format(Math.max(...curve.value))}` : number(curve.value.at(-1)));
    patch(caption, h("h3", { title }, title), group.length === 1 && !several && h("b", gist(group[0])));
    patch(legend, (group.length > 1 || several) && group.map((curve) => h("span", { title: curve.label }, swatch(curve.colour),
      !several && h("span.muted", `${curve.label} `), gist(curve))),
      h("span.axis", spec.x.label));
    plot.element.ariaLabel = `${title} by ${spec.x.label}. ${group.map((curve) => `${curve.label} ${gist(curve)}`).join(", ")}`;
    plot.draw(spec);
    return element;
  }

  function metricSpec(name, group) {
    const unit = group.every((curve) => curve.rising && curve.unit === group[0].unit) ? group[0].unit : null;
    const weight = Math.min(Math.max(+query.smooth || 0, 0), 0.99);
    const whole = !unit || group.every((curve) => curve.place.every(Number.isInteger));
    return {
      height: several ? 240 : 200,
      x: query.x === "time" ? TIME : { label: unit ?? "point", steps: whole ? "whole" : null },
      y: { label: name, log: !!query.log && group.some((curve) => curve.value.some((value) => value > 0)) },
      series: group.map((curve) => ({
        label: curve.label, colour: curve.colour,
        x: query.x === "time" ? seconds(curve) : unit ? curve.place : curve.number,
        y: weight ? smoothed(curve.value, weight) : curve.value,
        raw: weight ? curve.value : null,
      })),
    };
  }

  return { metricsPart, resourcesPart, draw };
}

const TIME = { label: "time", format: duration, steps: "seconds" };
const seconds = (curve) => curve.at.map((at) => at - curve.starts_at);

const resourceSpec = (name, group) => ({
  height: 130, x: TIME, y: { ...RESOURCES.get(name), fromZero: true },
  series: group.map((curve) => ({ label: curve.label, colour: curve.colour, x: seconds(curve), y: curve.value, kind: group.length === 1 ? "area" : null })),
});

/** A moving average that does not lean towards the first value. */
function smoothed(values, weight) {
  let sum = 0, total = 0;
  return values.map((value) => (sum = sum * weight + value) / (total = total * weight + 1));
}

function fill(grid, elements) {
  grid.dataset.count = elements.length;
  if (elements.length !== grid.children.length || elements.some((element, index) => grid.children[index] !== element)) {
    grid.replaceChildren(...elements);
  }
}

const CHART_POINTS = 1200;

export const fetchCurves = async (route, job) => (await route.get(["jobs", job.address, "curves"], { points: CHART_POINTS })).curves;
