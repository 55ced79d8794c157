// Lays out the steps of an execution with dagre, and draws the arrows between them.

import { h } from "../../dom.js";
import { scroller } from "../../widgets/layout.js";

const BOX = { width: 148, height: 76 }; // Two fit side by side on a phone.
const LABEL = { width: 34, height: 18 };
const MARGIN = 12;
const PAGE_PADDING = 50; // The page's and the card's, on both sides together.
const ARROWHEAD = { length: 7, radians: 0.5 };

/**
 * Lays the steps out, and returns a function that draws them. That takes an element for each step, in the
 * same order. The graph runs from left to right if that fits the page, and otherwise from top to bottom.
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
    boxes.forEach((box, index) => {
      box.style.cssText = place(graph.node(nodeId(steps[index].name)));
    });
    const arrows = edges.map((edge) => h("path", { d: arrow(edge.points) }));
    const labels = edges
      .filter((edge) => edge.text)
      .map((edge) => h("small.branch", { style: place(edge) }, edge.text));
    const picture = h(
      "div.graph",
      { style: `width: ${width}px; height: ${height}px` },
      h("svg", { width, height, "aria-hidden": "true" }, arrows),
      labels,
      boxes,
    );
    return scroller("Graph of the steps", picture);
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
      if (name === step.condition) {
        const label = { ...LABEL, labelpos: "c", text: String(step.branch) };
        graph.setEdge(nodeId(name), nodeId(step.name), label);
      } else if (!indirect.has(name)) {
        // An arrow that a longer way implies would only be clutter.
        graph.setEdge(nodeId(name), nodeId(step.name), {});
      }
    }
  }
  dagre.layout(graph);
  return graph;
}

/** Returns the style that puts an element where dagre has placed it. dagre gives the centre. */
const place = ({ x, y, width, height }) =>
  `left: ${x - width / 2}px; top: ${y - height / 2}px; width: ${width}px; height: ${height}px`;

/** Returns the path of a line through the points, with a head at the last one. */
function arrow(points) {
  const [before, tip] = points.slice(-2);
  const angle = Math.atan2(tip.y - before.y, tip.x - before.x);
  function barb(turn) {
    const x = tip.x - ARROWHEAD.length * Math.cos(angle + turn);
    const y = tip.y - ARROWHEAD.length * Math.sin(angle + turn);
    return `${x} ${y}`;
  }
  const line = points.map(({ x, y }) => `${x} ${y}`).join(" L");
  return `M${line} M${barb(ARROWHEAD.radians)} L${tip.x} ${tip.y} L${barb(-ARROWHEAD.radians)}`;
}
