// Lays out the steps of an execution with dagre, and draws the arrows between them.

import { h } from "../../dom.js";

const BOX = { width: 148, height: 76 }; // Two fit side by side on a phone.
const LABEL = { width: 34, height: 18 };
const MARGIN = 12;
const PAGE_PADDING = 50; // The page's and the card's, on both sides together.
const ARROWHEAD = { length: 7, radians: 0.5 };

/**
 * Lays the steps out, and returns a function that draws them. That takes an element for each step, in the same order.
 * The graph runs from left to right if that fits the page, and otherwise from top to bottom.
 */
export async function stepGraph(steps) {
  const dagre = await import("../../vendor/dagre.esm.js"); // Only this page needs it.
  const across = layOut(dagre, steps, "LR");
  const down = layOut(dagre, steps, "TB");
  return (boxes) => {
    const room = document.querySelector("main").clientWidth - PAGE_PADDING;
    const graph = across.graph().width <= room ? across : down;
    const { width, height } = graph.graph();
    const edges = graph.edges().map((edge) => graph.edge(edge));
    boxes.forEach((box, index) => (box.style.cssText = place(graph.node(nodeId(steps[index].name)))));
    return h("div.scroller", { tabindex: 0, role: "region", "aria-label": "Graph of the steps" },
      h("div.graph", { style: `width: ${width}px; height: ${height}px` },
        h("svg", { width, height, "aria-hidden": "true" }, edges.map((edge) => h("path", { d: arrow(edge.points) }))),
        edges.filter((edge) => edge.text).map((edge) => h("small.branch", { style: place(edge) }, edge.text)),
        boxes));
  };
}

// dagre keeps nodes as the properties of objects, where a step named "constructor" would be mistaken.
const nodeId = (name) => `step ${name}`;

function layOut(dagre, steps, direction) {
  const graph = new dagre.Graph();
  graph.setGraph({ rankdir: direction, nodesep: 12, ranksep: 40, marginx: MARGIN, marginy: MARGIN });
  const ancestors = new Map(); // For each step, all those that must end before it starts.
  for (const step of steps) {
    graph.setNode(nodeId(step.name), { ...BOX });
    const indirect = new Set(step.depends_on.flatMap((name) => [...ancestors.get(name)]));
    ancestors.set(step.name, new Set([...indirect, ...step.depends_on]));
    for (const name of step.depends_on) {
      // An arrow that a longer way implies would only be clutter.
      if (name === step.condition) graph.setEdge(nodeId(name), nodeId(step.name), { ...LABEL, labelpos: "c", text: String(step.branch) });
      else if (!indirect.has(name)) graph.setEdge(nodeId(name), nodeId(step.name), {});
    }
  }
  dagre.layout(graph);
  return graph;
}

/** Returns the style that puts an element where dagre has placed it. dagre gives the centre. */
const place = ({ x, y, width, height }) => `left: ${x - width / 2}px; top: ${y - height / 2}px; width: ${width}px; height: ${height}px`;

/** Returns the path of a line through the points, with a head at the last one. */
function arrow(points) {
  const [before, tip] = points.slice(-2);
  const angle = Math.atan2(tip.y - before.y, tip.x - before.x);
  const barb = (turn) => `${tip.x - ARROWHEAD.length * Math.cos(angle + turn)} ${tip.y - ARROWHEAD.length * Math.sin(angle + turn)}`;
  const line = points.map(({ x, y }) => `${x} ${y}`).join(" L");
  return `M${line} M${barb(ARROWHEAD.radians)} L${tip.x} ${tip.y} L${barb(-ARROWHEAD.radians)}`;
}
