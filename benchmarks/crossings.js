// Edge crossings of our layout and of dagre's, counted the same way from the drawn lines.
// Reads a layout request as JSON on standard input.

import { readFileSync } from "node:fs";

import dagre from "@dagrejs/dagre";

import { layoutNested } from "../src/opscope/viewer/static/layout/nested.js";

const request = JSON.parse(readFileSync(0, "utf8"));

/** Places where lines of two different producers cross. */
function crossings(lines) {
  const side = (a, x, y) => Math.sign(Math.round((a.x2 - a.x1) * (y - a.y1) - (a.y2 - a.y1) * (x - a.x1)));
  const parts = (a, b) => side(a, b.x1, b.y1) * side(a, b.x2, b.y2) < 0;
  return lines.reduce(
    (sum, a, at) =>
      sum + lines.slice(0, at).filter((b) => a.net !== b.net && parts(a, b) && parts(b, a)).length,
    0,
  );
}

function ours(laid) {
  const { segments } = layoutNested(laid);
  const lines = Array.from({ length: segments.length / 7 }, (_, at) => segments.subarray(7 * at, 7 * at + 5));
  return crossings(lines.map(([net, x1, y1, x2, y2]) => ({ net, x1, y1, x2, y2 })));
}

const groups = new Set(request.parent);
const leaves = [...request.parent.keys()].filter((box) => !groups.has(box));
const renumbered = new Map(leaves.map((box, at) => [box, at + 1]));
const column = (name) => [0, ...leaves.map((box) => request[name][box])];
const flat = Object.fromEntries(["width", "height", "weight", "order"].map((name) => [name, column(name)]));
Object.assign(flat, {
  parent: [-1, ...leaves.map(() => 0)],
  edges: request.edges.map((box) => renumbered.get(box)),
});

const graph = new dagre.graphlib.Graph().setGraph({}).setDefaultEdgeLabel(() => ({}));
for (const box of leaves) graph.setNode(box, { width: request.width[box], height: request.height[box] });
for (let at = 0; at < request.edges.length; at += 2) graph.setEdge(request.edges[at], request.edges[at + 1]);
dagre.layout(graph);
const theirs = graph.edges().flatMap((edge) => {
  const { points } = graph.edge(edge);
  return points
    .slice(1)
    .map(({ x, y }, at) => ({ net: edge.v, x1: points[at].x, y1: points[at].y, x2: x, y2: y }));
});
console.log(
  JSON.stringify({
    nodes: leaves.length,
    grouped: ours(request),
    flat: ours(flat),
    dagre: crossings(theirs),
  }),
);
