// An endpoint's totals, and its charts of the last hour's requests and latencies.

import { chart } from "../../charts/chart.js";
import { seriesColour, swatch } from "../../charts/colours.js";
import { h, patch } from "../../dom.js";
import { clock, latency, number } from "../../format.js";
import { valueCard } from "../../widgets/layout.js";

const MINUTE_S = 60;
const MINUTES_SHOWN = 60;
const TIME_AXIS = { label: "time", format: (at) => clock(at).slice(0, 5), steps: "minutes" };

/** Returns the view's `elements`, and a function `draw` that takes the endpoint's details. */
export function trafficView(signal) {
  const totals = h("div.values");
  const requests = figure(signal, "Requests a minute", { label: "requests", steps: "whole" });
  const latencies = figure(signal, "Model latency", { label: "latency", format: latency });
  function draw(endpoint) {
    patch(totals, totalCards(endpoint.traffic));
    requests.draw(requestSeries(endpoint));
    latencies.draw(latencySeries(endpoint));
  }
  return { elements: [totals, h("div.charts", requests.element, latencies.element)], draw };
}

const totalCards = ({ invocations, errors, p50_ms, p99_ms }) => [
  valueCard("Requests", h("b", number(invocations))),
  valueCard("Errors", h("b", number(errors))),
  valueCard("Median latency", h("b", latency(p50_ms))),
  valueCard("99th percentile", h("b", latency(p99_ms))),
];

/** Returns a chart's `element`, and a function `draw` that takes its series. */
function figure(signal, title, yAxis) {
  const plot = chart(signal, 160);
  const legend = h("div.legend");
  plot.element.ariaLabel = `${title}, in the last hour`;
  const element = h("figure.card", h("figcaption", h("h3", title)), plot.element, legend);
  function draw(series) {
    element.hidden = series[0].x.length === 0;
    const entries = series.map(({ colour, label }) => h("span", swatch(colour), label));
    patch(legend, entries);
    if (!element.hidden) plot.draw({ x: TIME_AXIS, y: { ...yAxis, fromZero: true }, series });
  }
  return { element, draw };
}

/** Returns the counts of every minute. The service leaves out the minutes that had no requests. */
function requestSeries({ minutes, now, created_at }) {
  const last = Math.floor(now / MINUTE_S);
  const first = Math.max(Math.floor(created_at / MINUTE_S) - 1, last - MINUTES_SHOWN + 1);
  const x = Array.from({ length: last - first + 1 }, (_, index) => (first + index) * MINUTE_S);
  const byStart = new Map(minutes.map((minute) => [minute.at, minute]));
  return [
    { label: "Requests", colour: seriesColour(0), x, y: x.map((at) => byStart.get(at)?.invocations ?? 0) },
    { label: "Errors", colour: "--bad", x, y: x.map((at) => byStart.get(at)?.errors ?? 0) },
  ];
}

function latencySeries({ minutes }) {
  const timed = minutes.filter((minute) => minute.p50_ms != null);
  const x = timed.map((minute) => minute.at);
  return [
    { label: "Median", colour: seriesColour(2), x, y: timed.map((minute) => minute.p50_ms) },
    { label: "99th percentile", colour: seriesColour(1), x, y: timed.map((minute) => minute.p99_ms) },
  ];
}
