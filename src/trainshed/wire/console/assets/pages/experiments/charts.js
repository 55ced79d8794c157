// Draws the charts that runs have logged. Each confusion matrix has a figure, and curves of one title share one.

import { swatch } from "../../chart.js";
import { h } from "../../dom.js";
import { number } from "../../format.js";

// Both axes of these curves go from 0 to 1.
const CURVES = new Map([
  ["ROCCurve", { name: "ROC curve", x: "false positive rate", y: "true positive rate", score: "area" }],
  ["PrecisionRecallCurve", { name: "precision-recall curve", x: "recall", y: "precision", score: "average precision" }],
]);
const GRID = "M0 25H100M0 50H100M0 75H100M25 0V100M50 0V100M75 0V100M0 0H100V100H0Z";
const DARKEST_PERCENT = 45; // Of the run's colour in a matrix's cell. The number stays legible on that.

/** Returns the figures for runs that each have a `label`, a `colour` and the service's `charts`. */
export function loggedCharts(runs) {
  const charts = runs.flatMap((run) => run.charts.map((chart) => ({ ...chart, run })));
  charts.sort((a, b) => a.type.localeCompare(b.type) || a.title.localeCompare(b.title));
  const curves = Map.groupBy(charts.filter((chart) => chart.points), (chart) => `${chart.type} ${chart.title}`);
  return [
    ...charts.filter((chart) => chart.matrix).map(matrixFigure),
    ...[...curves.values()].map(curveFigure),
    ...charts.filter((chart) => chart.problem).map((chart) => figure(chart.title, runName(chart.run), h("p.problem", chart.problem))),
  ];
}

const figure = (title, remark, ...content) => h("figure.card", h("figcaption", h("h3", { title }, title), h("small", remark)), content);
const runName = (run) => [swatch(run.colour), run.label];

function matrixFigure({ title, matrix, run }) {
  const largest = Math.max(1, ...matrix.flat());
  const shade = (value) => `background: color-mix(in srgb, var(${run.colour}) ${(DARKEST_PERCENT * value) / largest}%, var(--card))`;
  const head = h("tr", h("td"), (matrix[0] ?? []).map((_, column) => h("th", { scope: "col" }, String(column))));
  const rows = matrix.map((values, row) =>
    h("tr", h("th", { scope: "row" }, String(row)), values.map((value) => h("td", { style: shade(value) }, number(value, 7)))));
  return figure(title, runName(run),
    h("div.scroller", { tabindex: 0, role: "region", "aria-label": `${title} of ${run.label}` }, h("table.matrix", h("thead", head), h("tbody", rows))),
    h("div.legend", h("span.axis", "true classes down, predicted across, in sorted order")));
}

function curveFigure(charts) {
  const { title, type } = charts[0];
  const words = CURVES.get(type);
  const path = (points) => `M${points.map(([x, y]) => `${100 * x} ${100 - 100 * y}`).join("L")}`;
  const plot = h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title}: ${words.y} by ${words.x}` },
    h("path.grid", { d: GRID }),
    charts.filter((chart) => chart.points.length).map(({ points, run }) => h("path", { d: path(points), style: `stroke: var(${run.colour})` })));
  const axis = (className, label) => h("div", { class: className }, h("span", "0"), h("span", label), h("span", "1"));
  return figure(title, words.name, h("div.unit-square", axis("up", words.y), plot, axis("across", words.x)),
    h("div.legend", charts.map(({ score, run }) => h("span", runName(run), score != null && h("span.muted", ` ${words.score} ${number(score)}`)))));
}
