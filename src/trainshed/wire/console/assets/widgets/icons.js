// The icons, each of which is one SVG path in a square of 16 by 16.

import { h } from "../dom.js";

const PATHS = {
  search: "M7 12A5 5 0 1 0 7 2a5 5 0 0 0 0 10zm3.6-1.4L14 14",
  download: "M8 2v8m-3.5-3.5L8 10l3.5-3.5M2.5 13.5h11",
  stop: "M3.5 3.5h9v9h-9z",
  rerun: "M13.5 8A5.5 5.5 0 1 1 11.8 4M12.5 1v3.5H9",
  theme: "M8 14A6 6 0 1 0 8 2a6 6 0 0 0 0 12zM8 2v12M10 3v10M12 4v8",
  leave: "M6 2.5H3v11h3M10.5 5l3 3-3 3M13 8H6.5",
  close: "M4 4l8 8M12 4l-8 8",
  alert: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.01",
  info: "M8 14A6 6 0 1 0 8 2a6 6 0 0 0 0 12zM8 7.5V11M8 5v.01",
  check: "M3 8.5l3.2 3L13 4.5",
};

export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
}
