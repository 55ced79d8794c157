// A grid with one chart for each metric, for one job or for several.
//
// A curve is one metric of one host or run, as the service sends it. A `group` is the curves of one name,
// which share a chart.

import { h, patch } from "../dom.js";
import { bytes, count, number } from "../format.js";
import { checkbox, select } from "../widgets/inputs.js";
import { valueCard } from "../widgets/layout.js";
import { metricValue } from "../widgets/status.js";
import { chart } from "./chart.js";
import { swatch } from "./colours.js";
import { ELAPSED_TIME_AXIS } from "./options.js";

export const CHART_POINTS = 1200;
const RESOURCES = new Map([
  ["gpu_percent", { label: "GPU", format: (value) => `${number(value, 3)}%` }],
  ["gpu_memory_bytes", { label: "GPU memory", format: bytes }],
  ["cpu_cores", { label: "CPU cores", format: (value) => number(value, 3) }],
  ["memory_bytes", { label: "Memory", format: bytes }],
]);
const X_AXES = [
  ["", "By step"],
  ["time", "By time"],
];
// Losses come first, then scores, and then the other metrics.
const METRIC_ORDER = [/loss/i, /acc|auc|f1|score|reward/i, /./s];

export async function fetchCurves(route, job) {
  const { curves } = await route.get(["jobs", job.address, "curves"], { points: CHART_POINTS });
  return curves;
}

/**
 * Returns the page's sections `metricsPart` and `resourcesPart`, and `draw`. With `several`, jobs are compared.
 * `draw(curves)` takes the service's curves, each with a `label`, a `colour` and the time that it `starts_at`.
 * A curve with `namesHost` has its host shown beside its value.
 */
export function curveGrids(route, { several = false } = {}) {
  const figures = new Map(); // Each is built once, so that a refresh keeps its zoom.
  const metricGrid = h("div.charts");
  const resourceGrid = h("div.charts.small");
  const singleValues = h("div.values");
  const controls = chartControls(route.query, change);
  const metricsPart = h(
    "section",
    { "aria-label": "Metrics" },
    h("div.heading", h("h2", "Metrics"), controls),
    metricGrid,
    singleValues,
  );
  const resourcesPart = h(
    "section",
    { "aria-label": "Resources" },
    h("div.heading", h("h2", "Resources")),
    resourceGrid,
  );
  let shown = []; // What `draw` was last given.

  function change(changes) {
    route.setQuery(changes);
    draw(shown);
  }

  function draw(given) {
    shown = given;
    // NaN and the infinities arrive as text.
    const curves = given.map((curve) => ({
      ...curve,
      value: curve.value.map(Number),
      mean: curve.mean.map(Number),
    }));
    drawMetrics(curves.filter((curve) => !isResource(curve)));
    drawResources(curves.filter((curve) => isResource(curve) && RESOURCES.has(curve.name)));
  }

  /** Draws a chart for each metric. One that was logged only once gets a card with its value. */
  function drawMetrics(curves) {
    const groups = groupsOf(curves).sort(([a], [b]) => rankOf(a) - rankOf(b));
    const charts = groups.filter(hasLine).map((group) => {
      const { name } = group[0];
      return drawFigure(`metric ${name}`, name, group, metricSpec(group, route.query, several));
    });
    fill(metricGrid, charts);
    const singles = several ? [] : groups.filter((group) => !hasLine(group)).flat();
    patch(singleValues, singles.map(singleValueCard));
    controls.hidden = !charts.length;
    metricsPart.hidden = !charts.length && !singles.length;
  }

  function drawResources(curves) {
    const groups = groupsOf(curves).filter(hasLine);
    const charts = groups.map((group) => {
      const { name } = group[0];
      return drawFigure(name, RESOURCES.get(name).label, group, resourceSpec(group));
    });
    fill(resourceGrid, charts);
    resourcesPart.hidden = !charts.length;
  }

  /** Draws a group with a caption and a legend, and returns their element. */
  function drawFigure(key, title, group, spec) {
    if (!figures.has(key)) figures.set(key, newFigure(route.signal, spec.height));
    const { caption, legend, plot, element } = figures.get(key);
    const [first] = group;
    const heading = h("h3", { title }, title);
    const hasLegend = group.length > 1 || several || first.namesHost;
    if (hasLegend) patch(caption, heading);
    else if (isResource(first)) patch(caption, heading, h("b", gistOf(first)));
    else patch(caption, heading, metricValue(first.value.at(-1)));

    const diverged = group.filter((curve) => curve.not_finite);
    const labelBefore = (curve) => (hasLegend ? `${curve.label}: ` : "");
    patch(
      legend,
      hasLegend && group.map(legendEntry),
      diverged.map((curve) => h("span.problem", `× ${labelBefore(curve)}${notFiniteNote(curve)}`)),
      h("span.axis", [...drawingNotes(group, spec), spec.x.label].join(" · ")),
    );

    const gists = group.map((curve) => `${curve.label} ${gistOf(curve)}`);
    plot.element.ariaLabel = `${title} by ${spec.x.label}. ${gists.join(", ")}`;
    plot.draw(spec);
    return element;
  }

  function legendEntry(curve) {
    const label = !several && h("span.muted", `${curve.label} `);
    return h("span", { title: curve.label }, swatch(curve.colour), label, gistOf(curve));
  }

  return { metricsPart, resourcesPart, draw };
}

const isResource = (curve) => curve.source === "resource";
const groupsOf = (curves) => [...Map.groupBy(curves, (curve) => curve.name).values()];
const hasLine = (group) => group.some((curve) => curve.count > 1);
const rankOf = (curve) => METRIC_ORDER.findIndex((pattern) => pattern.test(curve.name));
const elapsedSeconds = (curve) => curve.at.map((at) => at - curve.starts_at);

function chartControls(query, change) {
  const smoothing = h("input", {
    type: "range",
    min: 0,
    max: 0.95,
    step: 0.05,
    value: query.smooth ?? 0,
    oninput: ({ target }) => change({ smooth: +target.value ? target.value : null }),
  });
  return h(
    "div.controls",
    h("label.check", "Smoothing", smoothing),
    checkbox("Log scale", !!query.log, (on) => change({ log: on ? 1 : null })),
    select("Horizontal axis", X_AXES, query.x ?? "", (x) => change({ x })),
  );
}

function newFigure(signal, height) {
  const caption = h("figcaption");
  const plot = chart(signal, height);
  const legend = h("div.legend");
  return { caption, plot, legend, element: h("figure.card", caption, plot.element, legend) };
}

function singleValueCard(curve) {
  return valueCard([curve.name, curve.namesHost && ` · ${curve.host}`], metricValue(curve.value[0], 6));
}

/** Returns a metric's last value, or a resource's highest, as text. */
function gistOf(curve) {
  if (!isResource(curve)) return number(curve.value.at(-1));
  return `highest sample ${RESOURCES.get(curve.name).format(Math.max(...curve.value))}`;
}

/** Returns what chart.js draws for a metric. */
function metricSpec(group, query, several) {
  const { axis, valuesOf } = chooseX(group, query);
  const weight = Math.min(Math.max(+query.smooth || 0, 0), 0.99);
  const hasPositiveValue = group.some((curve) => curve.value.some((value) => value > 0));
  return {
    height: several ? 240 : 200,
    x: axis,
    y: { label: group[0].name, log: !!query.log && hasPositiveValue },
    series: group.map((curve) => ({
      label: curve.label,
      colour: curve.colour,
      x: valuesOf(curve),
      y: weight ? smoothed(curve, weight) : curve.value,
      raw: weight ? curve.value : null,
    })),
  };
}

/** Chooses a metric's horizontal axis: the time, a unit such as the epoch, or else the point's number. */
function chooseX(group, query) {
  if (query.x === "time") return { axis: ELAPSED_TIME_AXIS, valuesOf: elapsedSeconds };
  const { unit } = group[0];
  if (unit && group.every((curve) => curve.rising && curve.unit === unit)) {
    const isWhole = group.every((curve) => curve.place.every(Number.isInteger));
    return { axis: { label: unit, steps: isWhole ? "whole" : null }, valuesOf: (curve) => curve.place };
  }
  return { axis: { label: "point", steps: "whole" }, valuesOf: (curve) => curve.number };
}

function resourceSpec(group) {
  return {
    height: 130,
    x: ELAPSED_TIME_AXIS,
    y: { ...RESOURCES.get(group[0].name), fromZero: true },
    series: group.map((curve) => ({
      label: curve.label,
      colour: curve.colour,
      x: elapsedSeconds(curve),
      y: curve.value,
      kind: group.length === 1 ? "area" : null,
    })),
  };
}

/** Says how many values are not finite, and where the first one is. Thinning always keeps that one. */
function notFiniteNote(curve) {
  const first = curve.value.findIndex((value) => !Number.isFinite(value));
  const place = curve.unit
    ? `${curve.unit} ${number(curve.place[first], 10)}`
    : `point ${number(curve.number[first], 10)}`;
  const more = curve.not_finite > 1 ? `, and ${count(curve.not_finite - 1, "later point")} not finite` : "";
  return `${number(curve.value[first])} at ${place}${more}`;
}

/** Says in which ways the lines are not simply every logged point. */
function drawingNotes(group, spec) {
  const isThinned = group.some((curve) => curve.value.length < curve.count);
  const hidesValues = spec.y.log && group.some((curve) => curve.value.some((value) => value <= 0));
  const notes = [];
  if (spec.series[0].raw) notes.push("bold line: moving average of all points");
  else if (isThinned) notes.push("lows and highs of all points");
  if (hidesValues) notes.push("0 and below not drawn");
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
  const isUnchanged =
    elements.length === grid.children.length &&
    elements.every((element, index) => grid.children[index] === element);
  if (!isUnchanged) grid.replaceChildren(...elements);
}
