// Turns our axes and series, which chart.js describes, into uPlot's options for them.

import { duration, number } from "../format.js";
import { hexOf } from "./colours.js";

export const ELAPSED_TIME_AXIS = { label: "time", format: duration, steps: "seconds" };
export const DOTS_UP_TO = 30; // A line with no more points than this shows each as a dot.
const MAX_LABEL_LENGTH = 14;

// The distances that an axis's ticks may have. An axis chooses a list with its `steps`.
const SECONDS = [
  0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 172800,
  604800, 2592000,
];
const WHOLE = Array.from({ length: 16 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();
const STEPS = { seconds: SECONDS, minutes: SECONDS.filter((step) => step >= 60), whole: WHOLE };

// The first digits that a logarithmic axis's ticks may have, from the sparsest choice to the densest.
const LOG_DIGITS = [[1], [1, 3], [1, 2, 5], [1, 2, 3, 4, 5, 6, 7, 8, 9]];

/** Returns the function that writes a value of an axis. */
export function formatOf(axis, digits) {
  if (axis.names) return (value) => axis.names[value];
  return axis.format ?? ((value) => number(value, digits));
}

/** Returns uPlot's scale for an axis. `margin` is the share of the data's range that is added at each end. */
export function scaleOptions({ log, names, fromZero }, margin) {
  function range(_, low, high) {
    if (names) return [-0.5, names.length - 0.5];
    if (low == null) return [log ? 0.1 : 0, 1];
    if (log) {
      const factor = high > low ? (high / low) ** margin : 2;
      return [low / factor, high * factor];
    }
    if (fromZero) return [0, high * 1.15 || 1];
    const room = high > low ? (high - low) * margin : Math.abs(low) * 0.1 || 1;
    return [low >= 0 ? Math.max(low - room, -room / 2) : low - room, high + room];
  }
  return { distr: log ? 3 : 1, range }; // To uPlot, 3 is logarithmic and 1 is linear.
}

export function xAxisOptions(axis) {
  return { ...axisOptions(axis), size: 26, space: axis.steps === "seconds" ? 76 : 56, grid: { show: false } };
}

export function yAxisOptions(axis) {
  function widthFor(_, labels) {
    const lengths = (labels ?? []).map((label) => label?.length ?? 0);
    return 16 + 6.4 * Math.max(3, ...lengths);
  }
  return { ...axisOptions(axis), size: widthFor, space: 26 };
}

/** Returns uPlot's options for a series. One with `raw` values takes two: a faint line, and the smoothed one. */
export function seriesOptions({ colour, raw, kind, x, size = 8 }) {
  const stroke = hexOf(colour); // Two more digits after it make it translucent.
  if (kind === "dots") {
    return { stroke, paths: () => null, points: { show: true, size, width: 1, stroke, fill: `${stroke}b0` } };
  }
  const points = { show: x.length <= DOTS_UP_TO && !kind, size: 5, fill: stroke };
  const line = { stroke, width: 1.75, spanGaps: true, points };
  if (kind === "area") line.fill = `${stroke}1c`;
  if (kind === "stairs") line.paths = uPlot.paths.stepped({ align: 1 });
  if (!raw) return line;
  return [{ stroke: `${stroke}38`, width: 1, spanGaps: true, points: { show: false } }, line];
}

/** Returns the options that both axes have. uPlot calls the ticks `splits`, and their distances `incrs`. */
function axisOptions(axis) {
  const format = formatOf(axis, axis.steps ? 10 : 6);
  function label(value) {
    const text = format(value) ?? "";
    return text.length > MAX_LABEL_LENGTH ? `${text.slice(0, MAX_LABEL_LENGTH - 1)}…` : text;
  }
  const options = {
    font: `11px ${getComputedStyle(document.body).fontFamily}`,
    stroke: hexOf("--muted"),
    gap: 6,
    ticks: { show: false },
    grid: { stroke: hexOf("--line-soft"), width: 1 },
    values: (_, splits) => splits.map(label),
  };
  if (axis.log) {
    options.splits = (_plot, _axis, low, high) => logTicks(low, high);
    options.filter = (_, splits) => splits;
  }
  if (axis.names) options.incrs = WHOLE;
  else if (axis.steps && !axis.log) options.incrs = STEPS[axis.steps];
  return options;
}

/** Returns at most six round values for the ticks of a logarithmic axis. */
function logTicks(low, high) {
  const first = Math.floor(Math.log10(low));
  const last = Math.ceil(Math.log10(high));
  const powers = Array.from({ length: last - first + 1 }, (_, index) => first + index);
  for (const digits of LOG_DIGITS) {
    const round = powers.flatMap((power) => digits.map((digit) => Number(`${digit}e${power}`)));
    const ticks = round.filter((value) => low <= value && value <= high);
    if (ticks.length >= 3) return ticks.filter((_, index) => index % Math.ceil(ticks.length / 6) === 0);
  }
  // The range is too narrow for those, so it gets three evenly spaced ticks.
  const unit = 10 ** Math.floor(Math.log10((high - low) / 4));
  return [0.15, 0.5, 0.85].map((share) => unit * Math.round((low + share * (high - low)) / unit));
}
