// A grid with one chart for each metric, for one job or for several.

import { chart, swatch } from "./chart.js";
import { h, patch } from "./dom.js";
import { bytes, count, duration, number } from "./format.js";
import { checkbox, metricValue, select } from "./widgets.js";

export const CHART_POINTS = 1200;
const RESOURCES = new Map([
  ["gpu_percent", { label: "GPU", format: (value) => `${number(value, 3)}%` }],
  ["gpu_memory_bytes", { label: "GPU memory", format: bytes }],
  ["cpu_cores", { label: "CPU cores", format: (value) => number(value, 3) }],
  ["memory_bytes", { label: "Memory", format: bytes }],
]);
// Losses come first, then scores, and then the other metrics.
const rank = (name) => [/loss/i, /acc|auc|f1|score|reward/i, /./s].findIndex((pattern) => pattern.test(name));

/**
 * Returns the page's sections `metricsPart` and `resourcesPart`, and `draw`. With `several`, jobs are compared.
 * `draw(curves)` takes the service's curves, each with a `label`, a `colour` and the time that it `starts_at`.
 * A curve with `namesHost` has its host shown beside its value.
 */
export function curveGrids(route, { several = false } = {}) {
  const { query, signal } = route;
  const figures = new Map(); // Each is built once, so that a refresh keeps its zoom.
  const [values, metrics, resources] = [h("div.values"), h("div.charts"), h("div.charts.small")];
  let shown = [];
  function change(changes) {
    route.setQuery(changes);
    draw(shown);
  }
  const controls = h("div.controls",
    h("label.check", "Smoothing", h("input", {
      type: "range", min: 0, max: 0.95, step: 0.05, value: query.smooth ?? 0,
      oninput: ({ target }) => change({ smooth: +target.value ? target.value : null }),
    })),
    checkbox("Log scale", !!query.log, (on) => change({ log: on ? 1 : null })),
    select("Horizontal axis", [["", "By step"], ["time", "By time"]], query.x ?? "", (x) => change({ x })));
  const metricsPart = h("section", { "aria-label": "Metrics" }, h("div.heading", h("h2", "Metrics"), controls), metrics, values);
  const resourcesPart = h("section", { "aria-label": "Resources" }, h("div.heading", h("h2", "Resources")), resources);

  function draw(given) {
    shown = given;
    // NaN and the infinities arrive as text.
    const curves = given.map((curve) => ({ ...curve, value: curve.value.map(Number), mean: curve.mean.map(Number) }));
    const groups = (list) => [...Map.groupBy(list, (curve) => curve.name)];
    const found = groups(curves.filter((curve) => curve.source !== "resource")).sort(([a], [b]) => rank(a) - rank(b));
    const isCurve = ([, group]) => group.some((curve) => curve.count > 1);
    const used = groups(curves.filter((curve) => curve.source === "resource" && RESOURCES.has(curve.name))).filter(isCurve);
    fill(metrics, found.filter(isCurve).map(([name, group]) => figure(`metric ${name}`, name, group, metricSpec(name, group))));
    fill(resources, used.map(([name, group]) => figure(name, RESOURCES.get(name).label, group, resourceSpec(name, group))));
    const singles = several ? [] : found.filter((entry) => !isCurve(entry));
    patch(values, singles.flatMap(([, group]) => group).map((curve) =>
      h("div.card", h("span", curve.name, curve.namesHost && ` · ${curve.host}`), metricValue(curve.value[0], 6))));
    controls.hidden = !metrics.children.length;
    metricsPart.hidden = controls.hidden && !singles.length;
    resourcesPart.hidden = !used.length;
  }

  /** Draws the curves of one name, with a caption and a legend, and returns their element. */
  function figure(key, title, group, spec) {
    if (!figures.has(key)) {
      const [caption, legend, plot] = [h("figcaption"), h("div.legend"), chart(signal, spec.height)];
      figures.set(key, { caption, legend, plot, element: h("figure.card", caption, plot.element, legend) });
    }
    const { caption, legend, plot, element } = figures.get(key);
    const isResource = group[0].source === "resource";
    const gist = (curve) => (isResource ? `highest sample ${spec.y.format(Math.max(...curve.value))}` : number(curve.value.at(-1)));
    const hasLegend = group.length > 1 || several || group[0].namesHost;
    patch(caption, h("h3", { title }, title), !hasLegend && (isResource ? h("b", gist(group[0])) : metricValue(group[0].value.at(-1))));
    patch(legend, hasLegend && group.map((curve) => h("span", { title: curve.label }, swatch(curve.colour),
      !several && h("span.muted", `${curve.label} `), gist(curve))),
      group.filter((curve) => curve.not_finite).map((curve) => h("span.problem", `× ${hasLegend ? `${curve.label}: ` : ""}${notFiniteNote(curve)}`)),
      h("span.axis", [...drawingNotes(group, spec), spec.x.label].join(" · ")));
    plot.element.ariaLabel = `${title} by ${spec.x.label}. ${group.map((curve) => `${curve.label} ${gist(curve)}`).join(", ")}`;
    plot.draw(spec);
    return element;
  }

  /** Returns what chart.js draws for a metric. Its x is the time, a unit such as the epoch, or the point's number. */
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
        y: weight ? smoothed(curve, weight) : curve.value,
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

/** Says how many values are not finite, and where the first one is. Thinning always keeps that one. */
function notFiniteNote(curve) {
  const first = curve.value.findIndex((value) => !Number.isFinite(value));
  const place = curve.unit ? `${curve.unit} ${number(curve.place[first], 10)}` : `point ${number(curve.number[first], 10)}`;
  const more = curve.not_finite > 1 ? `, and ${count(curve.not_finite - 1, "later point")} not finite` : "";
  return `${number(curve.value[first])} at ${place}${more}`;
}

/** Says in which ways the lines are not simply every logged point. */
function drawingNotes(group, spec) {
  const notes = [];
  if (spec.series[0].raw) notes.push("bold line: moving average of all points");
  else if (group.some((curve) => curve.value.length < curve.count)) notes.push("lows and highs of all points");
  if (spec.y.log && group.some((curve) => curve.value.some((value) => value <= 0))) notes.push("0 and below not drawn");
  return notes;
}

/**
 * Returns a moving average of all of a curve's finite values, at each of its kept points.
 * A kept point stands for all points since the one before it, and `mean` is theirs. The average reaches back
 * further on a long curve, so that a weight looks the same on a chart of any length.
 */
function smoothed(curve, weight) {
  const means = curve.mean.length ? curve.mean : curve.value;
  const pointsPerStep = Math.max(curve.count / CHART_POINTS, 1);
  let sum = 0;
  let total = 0;
  return means.map((mean, index) => {
    if (!Number.isFinite(mean)) return null;
    const points = curve.number[index] - (curve.number[index - 1] ?? 0);
    const decay = weight ** (points / pointsPerStep);
    sum = sum * decay + mean * (1 - decay);
    total = total * decay + (1 - decay); // Dividing by this keeps the start from leaning towards 0.
    return sum / total;
  });
}

/** Puts the elements into the grid, and leaves it alone if it has just those. */
function fill(grid, elements) {
  grid.dataset.count = elements.length;
  if (elements.length !== grid.children.length || elements.some((element, index) => grid.children[index] !== element)) {
    grid.replaceChildren(...elements);
  }
}

export const fetchCurves = async (route, job) => (await route.get(["jobs", job.address, "curves"], { points: CHART_POINTS })).curves;
