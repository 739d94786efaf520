// The layered layout of one group. Edges run straight through layers and bend only between them,
// which is why none can pass through a box.

import { placeColumns } from "./columns.js";
import { orderLayers } from "./order.js";
import { buildLayers } from "./ranks.js";

/** @import { Cell, Item, Net } from "./ranks.js" */

/**
 * @typedef {object} Segment A line, an S-curve, or with a `bulge` a U-turn that reaches so far down.
 * @property {number} net
 * @property {number} x1
 * @property {number} y1
 * @property {number} x2
 * @property {number} y2
 * @property {number} bulge
 * @property {boolean} arrow
 *
 * @typedef {{net: number, x: number, y: number, room: number}} Label Where a net's shape may be written.
 */

const CHANNEL = 26;
const PORT_CHANNEL = 12;
const WIDEST_LABEL = 150;

/**
 * @param {Item[]} items
 * @param {Net[]} nets
 */
export function layered(items, nets) {
  const { layers, boxes, turns } = buildLayers(items, nets);
  const crossings = orderLayers(layers);
  placeColumns(layers);
  const cells = layers.flat();
  const left = cells.reduce((x, cell) => Math.min(x, cell.x - cell.width / 2), Infinity);
  for (const cell of cells) cell.x -= left;
  const width = cells.reduce((x, cell) => Math.max(x, cell.x + cell.width / 2), 0);

  const heightOf = (/** @type {Cell} */ cell) => items[cell.item]?.height ?? 0;
  const turning = new Set(turns.map((turn) => turn.box.layer - (turn.leaving ? 0 : 1)));
  /** @type {number[]} */
  const tops = [];
  /** @type {number[]} */
  const bottoms = [];
  let y = turning.has(-1) ? CHANNEL : 0;
  layers.forEach((layer, at) => {
    tops.push(y);
    bottoms.push((y += layer.reduce((most, cell) => Math.max(most, heightOf(cell)), 0)));
    const links = layer.flatMap((cell) => cell.downs);
    const slant = links.reduce(
      (x, l) => Math.max(x, Math.abs(l.upper.x + l.upperShift - l.lower.x - l.lowerShift)),
      0,
    );
    const isPlain = (/** @type {Cell} */ cell) => cell.width > 0 && !items[cell.item].outlets;
    const roomy = turning.has(at) || layer.some(isPlain);
    if (at < layers.length - 1 || turning.has(at))
      y += (roomy ? CHANNEL : PORT_CHANNEL) + Math.min(44, slant / 9);
  });
  const topOf = (/** @type {Cell} */ cell) => (tops[cell.layer] + bottoms[cell.layer] - heightOf(cell)) / 2;

  /** @type {Segment[]} */
  const segments = [];
  /** @type {(net: number, x1: number, y1: number, x2: number, y2: number, arrow?: boolean, bulge?: number) => void} */
  const draw = (net, x1, y1, x2, y2, arrow = false, bulge = 0) => {
    if (y1 !== y2 || x1 !== x2 || arrow) segments.push({ net, x1, y1, x2, y2, bulge, arrow });
  };
  const takesArrow = (/** @type {Cell} */ cell) => cell.width > 0 && !items[cell.item].inlets;
  /** @type {Label[]} */
  const labels = [];
  for (const layer of layers) {
    layer.forEach((cell, at) => {
      const [top, bottom] = [tops[cell.layer], bottoms[cell.layer]];
      if (cell.item < 0) draw(cell.net, cell.x, top, cell.x, bottom);
      for (const link of new Map(cell.downs.map((link) => [link.net, link])).values()) {
        const x = cell.x + link.upperShift;
        if (cell.item >= 0) draw(link.net, x, topOf(cell) + heightOf(cell), x, bottom);
        if (!cell.width || items[cell.item].outlets) continue;
        const room = (layer[at + 1]?.x ?? Infinity) - x - 12;
        labels.push({ net: link.net, x: x + 6, y: bottom + 9, room: Math.min(WIDEST_LABEL, room) });
      }
      spreadInlets(cell, items);
      for (const { net, upper, upperShift, lowerShift } of cell.ups) {
        const x = cell.x + lowerShift;
        draw(net, upper.x + upperShift, bottoms[upper.layer], x, top);
        if (cell.item >= 0) draw(net, x, top, x, topOf(cell), takesArrow(cell));
      }
    });
  }
  for (const { box, trunk, shift, leaving } of turns) {
    const [x, edge] = [box.x + shift, leaving ? bottoms[box.layer] : tops[box.layer]];
    draw(trunk.net, x, edge, trunk.x, edge, false, leaving ? CHANNEL - 4 : 4 - CHANNEL);
    if (leaving) draw(trunk.net, x, topOf(box) + heightOf(box), x, edge);
    else draw(trunk.net, x, edge, x, topOf(box), takesArrow(box));
  }
  const positions = boxes.map((cell) => ({ x: cell.x - cell.width / 2, y: topOf(cell) }));
  return { width, height: y, positions, segments, labels, crossings };
}

/**
 * Edges into a plain box arrive side by side, around the one that runs straight.
 * @param {Cell} cell
 * @param {Item[]} items
 */
function spreadInlets(cell, items) {
  if (cell.ups.length < 2 || !cell.width || items[cell.item].inlets) return;
  const from = (/** @type {Cell["ups"][0]} */ link) => link.upper.x + link.upperShift - cell.x;
  const links = [...cell.ups].sort((a, b) => from(a) - from(b));
  const straight = links.findIndex((link) => Math.abs(from(link)) < 0.5);
  const middle = straight < 0 ? (links.length - 1) / 2 : straight;
  const step = Math.min(16, (cell.width / 2 - 8) / Math.max(middle, links.length - 1 - middle));
  links.forEach((link, at) => (link.lowerShift = (at - middle) * step));
}
