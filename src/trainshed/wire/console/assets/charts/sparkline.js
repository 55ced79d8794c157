// A tiny chart without axes, for a row of a table.

import { h } from "../dom.js";

/** Returns a line through the values that are finite. The picture is 88 wide and 28 high. */
export function sparkline(values) {
  const finite = values.filter(Number.isFinite);
  const low = Math.min(...finite);
  const high = Math.max(...finite);
  const points = [];
  values.forEach((value, index) => {
    if (!Number.isFinite(value)) return;
    const x = 1 + (86 * index) / (values.length - 1);
    const y = high > low ? 25 - (22 * (value - low)) / (high - low) : 14;
    points.push(`${x.toFixed(1)} ${y.toFixed(1)}`);
  });
  const line = points.length > 1 && h("path", { d: `M${points.join("L")}` });
  return h("svg.sparkline", { viewBox: "0 0 88 28", "aria-hidden": "true" }, line);
}
