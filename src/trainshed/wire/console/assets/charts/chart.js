// Line and scatter charts on uPlot, in the page's colours.
//
// A `spec` says what to draw: {x, y, series}.
//
// `x` and `y` are axes: {label, format, log, steps, names, fromZero}. With `names`, values are indexes of
// that list.
//
// A series is {label, colour, x, y, raw, kind: null | "area" | "stairs" | "dots", size, notes, links}. `notes`
// and `links` give each dot a title and an address. With `raw`, which holds the logged values, `y` is their
// smoothed line. A value that is not finite is drawn as a cross.

import { h, patch } from "../dom.js";
import { hexOf, swatch } from "./colours.js";
import { DOTS_UP_TO, formatOf, scaleOptions, seriesOptions, xAxisOptions, yAxisOptions } from "./options.js";

const CROSS_PX = 3.5;
const NEAR_DOT_PX = 24;
const TIP_GAP_PX = 14; // Between the cursor and the tooltip.

/** Returns a chart's `element`, and a function `draw(spec)` that may be called again and again. */
export function chart(signal, height = 200) {
  const tip = h("div.tip", { hidden: true });
  const element = h("div.plot", {
    tabindex: 0,
    role: "img",
    style: `height: ${height}px`,
    onkeydown,
    onclick: openPointed,
  });
  let plot; // uPlot's object, from the first drawing on.
  let spec; // What `draw` was last given.
  let shape; // The spec without its data. While this stays the same, the plot is kept and only gets new data.
  let pointed; // The link of the dot under the cursor, if there is one.
  let position = -1; // The index of the point that the arrow keys have reached.

  function draw(next) {
    spec = next;
    if (!element.clientWidth) return;
    if (shapeOf(spec) === shape) {
      const zoomed = element.classList.contains("zoomed");
      plot.setData(dataOf(spec), !zoomed);
      if (zoomed) plot.redraw();
      return;
    }
    shape = shapeOf(spec);
    plot?.destroy();
    element.classList.remove("zoomed");
    plot = new uPlot(options(), dataOf(spec), element);
    plot.over.append(tip);
    plot.over.addEventListener("dblclick", () => element.classList.remove("zoomed"));
  }

  /** Returns uPlot's options for the current spec. */
  function options() {
    const isScatter = !!dotsOf(spec);
    return {
      width: element.clientWidth,
      height,
      padding: [10, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, x: !isScatter, points: { show: false }, drag: { x: !isScatter, dist: 6 } },
      scales: {
        x: { time: false, ...scaleOptions(spec.x, isScatter ? 0.06 : 0) },
        y: scaleOptions(spec.y, 0.08),
      },
      axes: [xAxisOptions(spec.x), yAxisOptions(spec.y)],
      series: [{}, ...spec.series.flatMap(seriesOptions)],
      hooks: {
        draw: [(drawn) => markNotFinite(drawn, spec)],
        setCursor: [isScatter ? explainDot : explainLines],
        setSelect: [() => element.classList.add("zoomed")],
      },
    };
  }

  /** Shows each series' nearest logged point. One that lies elsewhere than the heading says names its place. */
  function explainLines({ cursor: { left } }) {
    if (left < 0) return showTip();
    const x = plot.data[0][plot.posToIdx(left)];
    const place = (at) => `${spec.x.label} ${formatOf(spec.x, 10)(at)}`;
    const present = spec.series.filter((series) => series.x[0] <= x && x <= series.x.at(-1));
    const points = present.map((series) => {
      const index = nearest(series.x, x);
      return { series, at: series.x[index], value: logged(series)[index] };
    });
    const canBeRanked = points.every(({ at, value }) => at === x && !Number.isNaN(value));
    if (canBeRanked) points.sort((a, b) => b.value - a.value);
    const rows = points.map(({ series, at, value }) =>
      h(
        "div",
        swatch(series.colour),
        h("span", series.label),
        at !== x && h("small", `at ${place(at)}`),
        h("b", formatOf(spec.y, 6)(value)),
      ),
    );
    showTip(left, h("b", place(x)), rows);
  }

  /** Shows the values of the dot that is nearest to the cursor, if one is near. */
  function explainDot({ cursor: { left, top } }) {
    const dots = dotsOf(spec);
    const distanceTo = (x, y) => Math.hypot(plot.valToPos(x, "x") - left, plot.valToPos(y, "y") - top);
    const distances = dots.x.map((x, index) => distanceTo(x, dots.y[index]));
    const index = distances.indexOf(Math.min(...distances));
    pointed = left >= 0 && distances[index] < NEAR_DOT_PX ? dots.links[index] : null;
    element.classList.toggle("pointing", !!pointed);
    if (!pointed) return showTip();
    const row = (axis, value) => h("div", h("span", axis.label), h("b", formatOf(axis, 6)(value)));
    showTip(left, h("b", dots.notes[index]), row(spec.x, dots.x[index]), row(spec.y, dots.y[index]));
  }

  /** Shows the tooltip beside the cursor, on the side that has room. With no content, hides it. */
  function showTip(left, ...content) {
    tip.hidden = !content.length;
    patch(tip, content);
    const onTheRight = left + TIP_GAP_PX;
    const onTheLeft = Math.max(left - TIP_GAP_PX - tip.offsetWidth, -40);
    const lacksRoom = onTheRight + tip.offsetWidth > plot.over.clientWidth;
    tip.style.left = `${lacksRoom ? onTheLeft : onTheRight}px`;
  }

  /** Moves the cursor with the arrow keys, and opens a dot's link with Enter. */
  function onkeydown({ key }) {
    if (key === "Enter") return openPointed();
    const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!move || !plot) return;
    const { x, y, kind } = dotsOf(spec) ?? spec.series[0];
    const stride = kind === "dots" ? 1 : Math.ceil(x.length / 50); // Every dot is a link, and must be in reach.
    const from = position < 0 && move < 0 ? 0 : position; // A first step to the left goes round to the end.
    position = (from + move * stride + x.length) % x.length;
    plot.setCursor({
      left: Math.max(plot.valToPos(x[position], "x"), 0),
      top: isDrawable(y[position], spec.y) ? plot.valToPos(y[position], "y") : 0,
    });
  }

  function openPointed() {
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
const dotsOf = (spec) => spec.series.find((series) => series.kind === "dots");
const isDrawable = (value, axis) => Number.isFinite(value) && (value > 0 || !axis.log);

/** Returns a text that changes whenever uPlot's options for the spec would. */
function shapeOf(spec) {
  const looks = spec.series.map(({ label, colour, raw, x }) => [
    label,
    colour,
    !!raw,
    x.length <= DOTS_UP_TO,
  ]);
  return JSON.stringify([spec.x, spec.y, looks]);
}

/** Returns the spec's values as uPlot takes them: one list of x, and then a list of y for each line. */
function dataOf(spec) {
  const withGaps = (values) => values.map((value) => (isDrawable(value, spec.y) ? value : null));
  const lines = [];
  for (const { x, y, raw } of spec.series) {
    if (raw) lines.push([x, withGaps(raw)]);
    lines.push([x, withGaps(y)]);
  }
  // Dots may share an x, which a join would merge, so such series come with the same x already.
  const firstX = spec.series[0].x;
  if (lines.every(([x]) => x === firstX)) return [firstX, ...lines.map(([, y]) => y)];
  return uPlot.join(lines);
}

/** Draws a cross along the top edge wherever a series is NaN or infinite. */
function markNotFinite(plot, spec) {
  const { ctx, bbox } = plot;
  const arm = CROSS_PX * devicePixelRatio;
  ctx.save();
  ctx.lineWidth = 1.5 * devicePixelRatio;
  for (const series of spec.series) {
    ctx.strokeStyle = hexOf(series.colour);
    ctx.beginPath();
    logged(series).forEach((value, index) => {
      if (value == null || Number.isFinite(value)) return;
      const left = plot.valToPos(series.x[index], "x", true);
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

/** Returns the index of the item that is nearest to the value. */
function nearest(sorted, value) {
  const above = sorted.findIndex((each) => each >= value);
  if (above <= 0) return 0;
  return value - sorted[above - 1] < sorted[above] - value ? above - 1 : above;
}
