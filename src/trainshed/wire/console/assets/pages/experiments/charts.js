// Draws the charts that runs have logged. Each confusion matrix has a figure, and curves of one title share one.

import { swatch } from "../../charts/colours.js";
import { h } from "../../dom.js";
import { number } from "../../format.js";
import { scroller } from "../../widgets/layout.js";

// Both axes of these curves go from 0 to 1.
const CURVES = new Map([
  ["ROCCurve", { name: "ROC curve", x: "false positive rate", y: "true positive rate", score: "area" }],
  [
    "PrecisionRecallCurve",
    { name: "precision-recall curve", x: "recall", y: "precision", score: "average precision" },
  ],
]);
const GRID = "M0 25H100M0 50H100M0 75H100M25 0V100M50 0V100M75 0V100M0 0H100V100H0Z";
const DARKEST_PERCENT = 45; // Of the run's colour in a matrix's cell. The number stays legible on that.

/** Returns the figures for runs that each have a `label`, a `colour` and the service's `charts`. */
export function loggedCharts(runs) {
  const charts = runs.flatMap((run) => run.charts.map((chart) => ({ ...chart, run })));
  charts.sort((a, b) => a.type.localeCompare(b.type) || a.title.localeCompare(b.title));
  const matrices = charts.filter((chart) => chart.matrix);
  const curves = charts.filter((chart) => chart.points);
  const curvesByTitle = Map.groupBy(curves, (chart) => `${chart.type} ${chart.title}`);
  const unreadable = charts.filter((chart) => chart.problem);
  return [
    ...matrices.map(matrixFigure),
    ...[...curvesByTitle.values()].map(curveFigure),
    ...unreadable.map(problemFigure),
  ];
}

const runName = (run) => [swatch(run.colour), run.label];

function figure(title, remark, ...content) {
  return h("figure.card", h("figcaption", h("h3", { title }, title), h("small", remark)), content);
}

const problemFigure = ({ title, run, problem }) => figure(title, runName(run), h("p.problem", problem));

function matrixFigure({ title, matrix, run }) {
  const largest = Math.max(1, ...matrix.flat());
  function cell(value) {
    const percent = (DARKEST_PERCENT * value) / largest;
    const style = `background: color-mix(in srgb, var(${run.colour}) ${percent}%, var(--card))`;
    return h("td", { style }, number(value, 7));
  }
  const head = (matrix[0] ?? []).map((_, column) => h("th", { scope: "col" }, String(column)));
  const rows = matrix.map((values, row) => h("tr", h("th", { scope: "row" }, String(row)), values.map(cell)));
  const table = h("table.matrix", h("thead", h("tr", h("td"), head)), h("tbody", rows));
  const legend = h("div.legend", h("span.axis", "true classes down, predicted across, in sorted order"));
  return figure(title, runName(run), scroller(`${title} of ${run.label}`, table), legend);
}

/** Returns one figure for the curves that several runs have logged under one title. */
function curveFigure(charts) {
  const { title, type } = charts[0];
  const labels = CURVES.get(type);
  const plot = h(
    "svg",
    {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}: ${labels.y} by ${labels.x}`,
    },
    h("path.grid", { d: GRID }),
    charts.filter((chart) => chart.points.length).map(line),
  );
  const square = h(
    "div.unit-square",
    h("div.up", axisLabels(labels.y)),
    plot,
    h("div.across", axisLabels(labels.x)),
  );
  const entries = charts.map(({ score, run }) =>
    h("span", runName(run), score != null && h("span.muted", ` ${labels.score} ${number(score)}`)),
  );
  return figure(title, labels.name, square, h("div.legend", entries));
}

const axisLabels = (label) => [h("span", "0"), h("span", label), h("span", "1")];

function line({ points, run }) {
  const places = points.map(([x, y]) => `${100 * x} ${100 - 100 * y}`);
  return h("path", { d: `M${places.join("L")}`, style: `stroke: var(${run.colour})` });
}
