// The layered (Sugiyama) layout of one group, in four steps: ranks, order, columns and routing.

import { placeCells } from "./columns.js";
import { orderLayers } from "./order.js";
import { buildLayers } from "./ranks.js";
import { routeEdges, stackLayers, topOf } from "./routing.js";

/** @import { Cell, Item, Net } from "./ranks.js" */
/** @import { Label, Segment } from "./routing.js" */

/**
 * @typedef {object} Layout Its top left corner is at 0, 0.
 * @property {number} width
 * @property {number} height
 * @property {{x: number, y: number}[]} positions The top left corner of each item.
 * @property {Segment[]} segments
 * @property {Label[]} labels
 * @property {number} crossings
 */

/**
 * Lays out the items of one group, with the nets between them running downwards.
 * @param {Item[]} items
 * @param {Net[]} nets
 * @returns {Layout}
 */
export function layoutLayered(items, nets) {
  const graph = buildLayers(items, nets);
  const crossings = orderLayers(graph.layers);
  placeCells(graph.layers);
  const width = alignLeft(graph.layers.flat());
  const { rows, height } = stackLayers(graph);
  const { segments, labels } = routeEdges(graph, rows);
  const positions = graph.itemCells.map((cell) => ({ x: cell.x - cell.width / 2, y: topOf(cell, rows) }));
  return { width, height, positions, segments, labels, crossings };
}

/**
 * Moves the cells together so that the leftmost starts at 0, and returns the width of all.
 * @param {Cell[]} cells
 */
function alignLeft(cells) {
  const left = cells.reduce((min, cell) => Math.min(min, cell.x - cell.width / 2), Infinity);
  for (const cell of cells) cell.x -= left;
  return cells.reduce((max, cell) => Math.max(max, cell.x + cell.width / 2), 0);
}
