// Line and scatter charts on uPlot, in the page's colours.

import { h, patch } from "./dom.js";
import { number } from "./format.js";

const DOTS_UP_TO = 30; // A line with no more points than this shows each as a dot.
const CROSS_PX = 3.5;
// The distances that an axis's ticks may have. An axis chooses a list with its `steps`.
const SECONDS = [0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 172800, 604800, 2592000];
const WHOLE = Array.from({ length: 16 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();
const STEPS = { seconds: SECONDS, minutes: SECONDS.filter((step) => step >= 60), whole: WHOLE };

export const seriesColour = (index) => `--series-${index % 10}`;
export const swatch = (colour) => h("i.swatch", { style: `background: var(${colour})` });
const colourOf = (variable) => getComputedStyle(document.documentElement).getPropertyValue(variable).trim();

/**
 * Returns a chart's `element`, and a function `draw({x, y, series})` that may be called again and again.
 * `x` and `y` are axes: {label, format, log, steps, names, fromZero}. With `names`, values are indexes of that list.
 * A series is {label, colour, x, y, raw, kind: null | "area" | "stairs" | "dots", notes, links}.
 * Its `colour` is the name of a CSS variable. `notes` and `links` give each dot a title and an address.
 * With `raw`, which holds the logged values, `y` is their smoothed line. A value that is not finite is drawn as a cross.
 */
export function chart(signal, height = 200) {
  const tip = h("div.tip", { hidden: true });
  const element = h("div.plot", { tabindex: 0, role: "img", style: `height: ${height}px`, onkeydown: step, onclick: open });
  let plot; // uPlot's object, from the first drawing on.
  let spec; // What `draw` was last given.
  let shape; // The spec without its data. While this stays the same, the plot is kept and only gets new data.
  let pointed; // The link of the dot under the cursor, if there is one.
  let position = -1; // The index of the point that the arrow keys have reached.

  const isDrawable = (value) => Number.isFinite(value) && (value > 0 || !spec.y.log);

  function draw(next) {
    spec = next;
    if (!element.clientWidth) return;
    const tables = spec.series.flatMap((s) => [[s.x, s.raw], [s.x, s.y]].filter(([, y]) => y));
    const drawable = tables.map(([x, y]) => [x, y.map((value) => (isDrawable(value) ? value : null))]);
    // Dots may share an x, which a join would merge, so such series come with the same x already.
    const data = drawable.every(([x]) => x === tables[0][0]) ? [tables[0][0], ...drawable.map(([, y]) => y)] : uPlot.join(drawable);
    const nextShape = JSON.stringify([spec.x, spec.y, spec.series.map((s) => [s.label, s.colour, !!s.raw, s.x.length <= DOTS_UP_TO])]);
    if (nextShape === shape) {
      const zoomed = element.classList.contains("zoomed");
      plot.setData(data, !zoomed);
      if (zoomed) plot.redraw();
      return;
    }
    shape = nextShape;
    plot?.destroy();
    element.classList.remove("zoomed");
    plot = new uPlot(options(), data, element);
    plot.over.append(tip);
    plot.over.addEventListener("dblclick", () => element.classList.remove("zoomed"));
  }

  /** Returns uPlot's options for the current spec. */
  function options() {
    const scatter = spec.series.some((s) => s.kind === "dots");
    return {
      width: element.clientWidth, height, padding: [10, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, x: !scatter, points: { show: false }, drag: { x: !scatter, dist: 6 } },
      scales: { x: { time: false, ...scale(spec.x, scatter ? 0.06 : 0) }, y: scale(spec.y, 0.08) },
      axes: [
        { ...axis(spec.x), size: 26, space: spec.x.steps === "seconds" ? 76 : 56, grid: { show: false } },
        { ...axis(spec.y), space: 26, size: (_, labels) => 16 + 6.4 * Math.max(3, ...(labels ?? []).map((label) => label?.length ?? 0)) },
      ],
      series: [{}, ...spec.series.flatMap(strokes)],
      hooks: { draw: [markNotFinite], setCursor: [scatter ? explainDot : explainLines], setSelect: [() => element.classList.add("zoomed")] },
    };
  }

  /** Draws a cross along the top edge wherever a series is NaN or infinite. */
  function markNotFinite(drawn) {
    const { ctx, bbox } = drawn;
    const arm = CROSS_PX * devicePixelRatio;
    ctx.save();
    ctx.lineWidth = 1.5 * devicePixelRatio;
    for (const series of spec.series) {
      ctx.strokeStyle = colourOf(series.colour);
      ctx.beginPath();
      logged(series).forEach((value, index) => {
        if (value == null || Number.isFinite(value)) return;
        const left = drawn.valToPos(series.x[index], "x", true);
        if (left < bbox.left - 1 || left > bbox.left + bbox.width + 1) return;
        for (const slant of [arm, -arm]) {
          ctx.moveTo(left - arm, bbox.top - slant);
          ctx.lineTo(left + arm, bbox.top + slant);
        }
      });
      ctx.stroke();
    }
    ctx.restore();
  }

  /** Shows each series' nearest logged point. One that lies elsewhere than the heading says names its own place. */
  function explainLines({ cursor: { left } }) {
    if (left < 0) return explain();
    const x = plot.data[0][plot.posToIdx(left)];
    const place = (at) => `${spec.x.label} ${formatOf(spec.x, 10)(at)}`;
    const rows = spec.series.filter((series) => series.x[0] <= x && x <= series.x.at(-1)).map((series) => {
      const index = nearest(series.x, x);
      return { series, at: series.x[index], value: logged(series)[index] };
    });
    // Values from different places cannot be ranked.
    if (rows.every(({ at, value }) => at === x && !Number.isNaN(value))) rows.sort((a, b) => b.value - a.value);
    explain(left, h("b", place(x)), rows.map(({ series, at, value }) =>
      h("div", swatch(series.colour), h("span", series.label), at !== x && h("small", `at ${place(at)}`), h("b", formatOf(spec.y, 6)(value)))));
  }

  /** Shows the values of the dot that is nearest to the cursor, if one is near. */
  function explainDot({ cursor: { left, top } }) {
    const dots = spec.series.find((s) => s.kind === "dots");
    const distances = dots.x.map((x, i) => Math.hypot(plot.valToPos(x, "x") - left, plot.valToPos(dots.y[i], "y") - top));
    const index = distances.indexOf(Math.min(...distances));
    pointed = left >= 0 && distances[index] < 24 ? dots.links[index] : null;
    element.classList.toggle("pointing", !!pointed);
    if (!pointed) return explain();
    explain(left, h("b", dots.notes[index]), [[spec.x, dots.x], [spec.y, dots.y]].map(([along, values]) =>
      h("div", h("span", along.label), h("b", formatOf(along, 6)(values[index])))));
  }

  /** Shows the tooltip beside the cursor, on the side that has room. With no content, hides it. */
  function explain(left, ...content) {
    tip.hidden = !content.length;
    patch(tip, content);
    const room = plot.over.clientWidth - tip.offsetWidth;
    tip.style.left = `${left + 14 > room ? Math.max(left - 14 - tip.offsetWidth, -40) : left + 14}px`;
  }

  /** Moves the cursor with the arrow keys, and opens a dot's link with Enter. */
  function step({ key }) {
    if (key === "Enter") return open();
    const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!move || !plot) return;
    const { x, y, kind } = spec.series.find((s) => s.kind === "dots") ?? spec.series[0];
    const stride = kind === "dots" ? 1 : Math.ceil(x.length / 50); // Every dot is a link, and must be in reach.
    const from = position < 0 && move < 0 ? 0 : position; // A first step to the left goes round to the end.
    position = (from + move * stride + x.length) % x.length;
    plot.setCursor({ left: Math.max(plot.valToPos(x[position], "x"), 0), top: isDrawable(y[position]) ? plot.valToPos(y[position], "y") : 0 });
  }

  function open() {
    if (pointed) location.hash = pointed;
  }

  function resize() {
    if (plot) plot.setSize({ width: element.clientWidth, height });
    else if (spec) draw(spec); // The element had no width when `draw` was called.
  }

  function recolour() {
    if (!plot) return;
    shape = null;
    draw(spec);
  }

  const sizes = new ResizeObserver(resize);
  sizes.observe(element);
  element.onblur = () => plot?.setCursor({ left: -10, top: -10 });
  addEventListener("themechange", recolour, { signal });
  signal.addEventListener("abort", () => {
    sizes.disconnect();
    setTimeout(() => plot?.destroy(), 5000); // The page stays in view until the next one is ready.
  });
  return { element, draw };
}

const logged = (series) => series.raw ?? series.y;

/** Returns the function that writes a value of the axis `along`. */
function formatOf(along, digits) {
  if (along.names) return (value) => along.names[value];
  return along.format ?? ((value) => number(value, digits));
}

/** Returns uPlot's scale for an axis. `margin` is the share of the data's range that is added at each end. */
function scale({ log, names, fromZero }, margin) {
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

/** Returns uPlot's options for an axis. It calls the ticks `splits`, and their distances `incrs`. */
function axis(along) {
  const format = formatOf(along, along.steps ? 10 : 6);
  function label(value) {
    const text = format(value) ?? "";
    return text.length > 14 ? `${text.slice(0, 13)}…` : text;
  }
  return {
    font: `11px ${getComputedStyle(document.body).fontFamily}`, stroke: colourOf("--muted"), gap: 6, ticks: { show: false }, grid: { stroke: colourOf("--line-soft"), width: 1 },
    values: (_, splits) => splits.map(label),
    ...(along.log ? { splits: (_, __, low, high) => logSplits(low, high), filter: (_, splits) => splits } : {}),
    ...(along.names ? { incrs: WHOLE, space: 40 } : along.steps && !along.log ? { incrs: STEPS[along.steps] } : {}),
  };
}

/** Returns at most six round values for the ticks of a logarithmic axis. */
function logSplits(low, high) {
  const first = Math.floor(Math.log10(low));
  const powers = Array.from({ length: Math.ceil(Math.log10(high)) - first + 1 }, (_, index) => first + index);
  const within = (steps) => powers.flatMap((p) => steps.map((s) => Number(`${s}e${p}`))).filter((v) => low <= v && v <= high);
  const splits = [[1], [1, 3], [1, 2, 5], [1, 2, 3, 4, 5, 6, 7, 8, 9]].map(within).find((found) => found.length >= 3);
  if (splits) return splits.filter((_, index) => index % Math.ceil(splits.length / 6) === 0);
  const unit = 10 ** Math.floor(Math.log10((high - low) / 4));
  return [0.15, 0.5, 0.85].map((share) => unit * Math.round((low + share * (high - low)) / unit));
}

/** Returns uPlot's options for a series. One with `raw` values takes two: a faint line, and the smoothed one. */
function strokes({ colour, raw, kind, x, size = 8 }) {
  const stroke = colourOf(colour);
  if (kind === "dots") return { stroke, paths: () => null, points: { show: true, size, width: 1, stroke, fill: `${stroke}b0` } };
  const line = { stroke, width: 1.75, spanGaps: true, points: { show: x.length <= DOTS_UP_TO && !kind, size: 5, fill: stroke } };
  if (kind === "area") line.fill = `${stroke}1c`;
  if (kind === "stairs") line.paths = uPlot.paths.stepped({ align: 1 });
  return raw ? [{ stroke: `${stroke}38`, width: 1, spanGaps: true, points: { show: false } }, line] : line;
}

/** Returns the index of the item that is nearest to the value. */
function nearest(sorted, value) {
  const above = Math.max(sorted.findIndex((each) => each >= value), 0);
  return above && value - sorted[above - 1] < sorted[above] - value ? above - 1 : above;
}
