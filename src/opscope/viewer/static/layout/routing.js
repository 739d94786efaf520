// Step 4 of the layered layout: y positions, and the edges' lines and labels. Edges run straight through
// layers and bend only in the gaps between them, which is why none can pass through a box.

/** @import { Cell, LayeredGraph, Link, UTurn } from "./ranks.js" */

/**
 * @typedef {object} Segment A piece of an edge: a line, an S-curve or a U-turn.
 * @property {number} net
 * @property {number} x1
 * @property {number} y1
 * @property {number} x2
 * @property {number} y2
 * @property {number} bulge How far down a U-turn reaches, or up if that is negative. Otherwise 0.
 * @property {boolean} hasArrow
 *
 * @typedef {{net: number, x: number, y: number, maxWidth: number}} Label Where a net's shape may be written.
 *
 * @typedef {{top: number, bottom: number}} Row The vertical extent of a layer.
 */

/** Below a layer with closed boxes, whose edges have labels. */
const LAYER_GAP = 26;
/** Below a layer that has only ports, trunks and open groups. */
const NARROW_LAYER_GAP = 12;
/** A gap grows with the sideways reach of its links, so that they do not run flat; by this much at most. */
const MAX_EXTRA_GAP = 44;
const U_TURN_DEPTH = LAYER_GAP - 4;
const MAX_LABEL_WIDTH = 150;
const MAX_ARROW_SPACING = 16;

/**
 * Puts the layers one below the other. Returns each one's row, and the height of all.
 * @param {LayeredGraph} graph
 */
export function stackLayers({ layers, uTurns }) {
  // A gap goes by the layer above it, so the one above the first layer is -1.
  const gapsWithUTurns = new Set(
    uTurns.map(({ box, isAtSource }) => (isAtSource ? box.layer : box.layer - 1)),
  );
  /** @type {Row[]} */
  const rows = [];
  let y = gapsWithUTurns.has(-1) ? LAYER_GAP : 0;
  for (let index = 0; index < layers.length; index++) {
    const layer = layers[index];
    const top = y;
    y += layer.reduce((max, cell) => Math.max(max, cell.height), 0);
    rows.push({ top, bottom: y });
    const hasUTurn = gapsWithUTurns.has(index);
    if (index < layers.length - 1 || hasUTurn) y += gapBelow(layer, hasUTurn);
  }
  return { rows, height: y };
}

/**
 * The y of a cell's top. A cell is centred in its row.
 * @param {Cell} cell
 * @param {Row[]} rows
 */
export function topOf(cell, rows) {
  const { top, bottom } = rows[cell.layer];
  return (top + bottom - cell.height) / 2;
}

/**
 * The segments and labels of all edges.
 * @param {LayeredGraph} graph
 * @param {Row[]} rows
 */
export function routeEdges({ layers, uTurns }, rows) {
  const router = new Router(rows);
  for (const layer of layers) {
    for (const cell of layer) {
      if (cell.item) router.routeOutOf(cell, layer[cell.index + 1]);
      else router.routeThrough(cell);
      router.routeInto(cell);
    }
  }
  for (const uTurn of uTurns) router.routeUTurn(uTurn);
  return { segments: router.segments, labels: router.labels };
}

/** Collects the segments and labels of one group. */
class Router {
  /** @param {Row[]} rows */
  constructor(rows) {
    this.rows = rows;
    /** @type {Segment[]} */
    this.segments = [];
    /** @type {Label[]} */
    this.labels = [];
  }

  /**
   * Adds a trunk's line through its row.
   * @param {Cell} cell
   */
  routeThrough(cell) {
    const { top, bottom } = this.rows[cell.layer];
    this.addSegment(cell.net, cell.x, top, cell.x, bottom);
  }

  /**
   * Adds, for each net that leaves an item, the line to the bottom of its row, and a closed box's label.
   * @param {Cell} cell
   * @param {Cell | undefined} rightNeighbour
   */
  routeOutOf(cell, rightNeighbour) {
    const { bottom } = this.rows[cell.layer];
    const shiftByNet = new Map();
    for (const link of cell.linksBelow) shiftByNet.set(link.net, link.upperShift);
    for (const [net, shift] of shiftByNet) {
      const x = cell.x + shift;
      this.addSegment(net, x, topOf(cell, this.rows) + cell.height, x, bottom);
      if (isClosedBox(cell)) {
        const freeWidth = (rightNeighbour?.x ?? Infinity) - x - 12;
        this.labels.push({ net, x: x + 6, y: bottom + 9, maxWidth: Math.min(MAX_LABEL_WIDTH, freeWidth) });
      }
    }
  }

  /**
   * Adds, for each link from above, the curve across the gap and the line on to the item's top.
   * @param {Cell} cell
   */
  routeInto(cell) {
    const { top } = this.rows[cell.layer];
    const hasArrows = isClosedBox(cell);
    if (hasArrows && cell.linksAbove.length > 1) spreadArrows(cell);
    for (const { net, upper, upperShift, lowerShift } of cell.linksAbove) {
      const x = cell.x + lowerShift;
      this.addSegment(net, upper.x + upperShift, this.rows[upper.layer].bottom, x, top);
      if (cell.item) this.addSegment(net, x, top, x, topOf(cell, this.rows), hasArrows);
    }
  }

  /**
   * Adds a U-turn, below the row at the source or above it at a target, and the line to the box.
   * @param {UTurn} uTurn
   */
  routeUTurn({ box, trunk, shift, isAtSource }) {
    const { top, bottom } = this.rows[box.layer];
    const x = box.x + shift;
    const boxTop = topOf(box, this.rows);
    if (isAtSource) {
      this.addSegment(trunk.net, x, bottom, trunk.x, bottom, false, U_TURN_DEPTH);
      this.addSegment(trunk.net, x, boxTop + box.height, x, bottom);
    } else {
      this.addSegment(trunk.net, x, top, trunk.x, top, false, -U_TURN_DEPTH);
      this.addSegment(trunk.net, x, top, x, boxTop, isClosedBox(box));
    }
  }

  /**
   * Adds a segment, unless it would have neither a length nor an arrow.
   * @param {number} net
   * @param {number} x1
   * @param {number} y1
   * @param {number} x2
   * @param {number} y2
   */
  addSegment(net, x1, y1, x2, y2, hasArrow = false, bulge = 0) {
    if (y1 !== y2 || x1 !== x2 || hasArrow) this.segments.push({ net, x1, y1, x2, y2, bulge, hasArrow });
  }
}

/**
 * Whether a cell is a node or a closed group, and not an open group, a port or a piece of a trunk.
 * @param {Cell} cell
 */
function isClosedBox(cell) {
  return cell.width > 0 && !cell.item?.inputPorts;
}

/**
 * The height of the gap below a layer.
 * @param {Cell[]} layer
 * @param {boolean} hasUTurn
 */
function gapBelow(layer, hasUTurn) {
  let widestSlant = 0;
  for (const cell of layer) {
    for (const { upper, lower, upperShift, lowerShift } of cell.linksBelow) {
      widestSlant = Math.max(widestSlant, Math.abs(upper.x + upperShift - lower.x - lowerShift));
    }
  }
  const extra = Math.min(MAX_EXTRA_GAP, widestSlant / 9);
  if (hasUTurn || layer.some(isClosedBox)) return LAYER_GAP + extra;
  return NARROW_LAYER_GAP + extra;
}

/**
 * Shifts the ends of the links into a closed box to lie side by side, around the one that runs straight.
 * @param {Cell} cell
 */
function spreadArrows(cell) {
  /** @param {Link} link */
  const startOffset = (link) => link.upper.x + link.upperShift - cell.x;
  const links = [...cell.linksAbove].sort((a, b) => startOffset(a) - startOffset(b));
  let centre = links.findIndex((link) => Math.abs(startOffset(link)) < 0.5);
  if (centre < 0) centre = (links.length - 1) / 2;
  const linksOnWiderSide = Math.max(centre, links.length - 1 - centre);
  const spacing = Math.min(MAX_ARROW_SPACING, (cell.width / 2 - 8) / linksOnWiderSide);
  links.forEach((link, index) => {
    link.lowerShift = (index - centre) * spacing;
  });
}
