// Step 3 of the layered layout: x positions. Cells are tied into straight columns, the main path first and
// trunks next, and then the columns are placed.

/** @import { Cell, Link } from "./ranks.js" */

/**
 * @typedef {object} Column Cells of successive layers that straight links join, and that move as one.
 * @property {number} x
 * @property {{column: Column, gap: number}[]} leftNeighbours With the least distance to each.
 * @property {{column: Column, gap: number}[]} rightNeighbours
 * @property {{column: Column, offset: number}[]} slantedLinks Each is straight if x is `column.x + offset`.
 * @property {number} unsortedOnLeft Counts down while the columns are sorted from left to right.
 *
 * @typedef {object} Path A way down to a cell.
 * @property {number} weight The sum of its items' weights.
 * @property {Link | null} lastLink
 * @property {Path | null} previous The path without that link.
 */

const BOX_GAP = 26;
const TRUNK_GAP = 18;
const RELAXATION_PASSES = 12;

/**
 * Sets each cell's `x`.
 * @param {Cell[][]} layers
 */
export function placeCells(layers) {
  // Until the end, a cell's x is measured from its column.
  const { columns, columnByCell } = formColumns(layers);
  addConstraints(layers, columnByCell);
  placeColumns(columns);
  for (const [cell, column] of columnByCell) cell.x += column.x;
}

/**
 * Gives each cell a column: that of the cell above, if their link is to run straight, or else a new one.
 * @param {Cell[][]} layers
 */
function formColumns(layers) {
  const mainPath = findMainPath(layers);
  /** @type {Column[]} */
  const columns = [];
  /** @type {Map<Cell, Column>} */
  const columnByCell = new Map();
  for (const layer of layers) {
    for (const cell of layer) {
      if (columnByCell.has(cell)) continue;
      const column = { x: 0, leftNeighbours: [], rightNeighbours: [], slantedLinks: [], unsortedOnLeft: 0 };
      columns.push(column);
      columnByCell.set(cell, column);
    }
    for (const { upper, lower, upperShift, lowerShift } of chooseStraightLinks(layer, mainPath)) {
      columnByCell.set(lower, /** @type {Column} */ (columnByCell.get(upper)));
      lower.x = upper.x + upperShift - lowerShift;
    }
  }
  return { columns, columnByCell };
}

/**
 * The links of the path with the most weight.
 * @param {Cell[][]} layers
 */
function findMainPath(layers) {
  /** @type {Map<Cell, Path>} */
  const heaviestTo = new Map();
  /** @type {Path | null} */
  let heaviest = null;
  for (const cell of layers.flat()) {
    let lastLink = null;
    let previous = null;
    for (const link of cell.linksAbove) {
      const candidate = /** @type {Path} */ (heaviestTo.get(link.upper));
      if (!previous || candidate.weight > previous.weight) {
        lastLink = link;
        previous = candidate;
      }
    }
    const path = { weight: (cell.item?.weight ?? 0) + (previous?.weight ?? 0), lastLink, previous };
    heaviestTo.set(cell, path);
    if (!heaviest || path.weight >= heaviest.weight) heaviest = path;
  }
  /** @type {Set<Link>} */
  const links = new Set();
  for (let path = heaviest; path?.lastLink; path = path.previous) links.add(path.lastLink);
  return links;
}

/**
 * The links below a layer that will run straight: at most one for each cell, and no two that cross.
 * @param {Cell[]} layer
 * @param {Set<Link>} mainPath
 */
function chooseStraightLinks(layer, mainPath) {
  const links = layer.flatMap((cell) => cell.linksBelow);
  links.sort((a, b) => straightPriority(b, mainPath) - straightPriority(a, mainPath));
  /** @type {Link[]} From left to right. */
  const chosen = [];
  for (const link of links) {
    const index = insertionIndex(chosen, link);
    if (index > 0 && chosen[index - 1].lower.index >= link.lower.index) continue;
    const right = chosen[index];
    if (right && (right.upper === link.upper || right.lower.index <= link.lower.index)) continue;
    chosen.splice(index, 0, link);
  }
  return chosen;
}

/**
 * How much it matters that a link is straight: most on the main path, then in a trunk, then in a chain.
 * @param {Link} link
 * @param {Set<Link>} mainPath
 */
function straightPriority(link, mainPath) {
  const { upper, lower } = link;
  if (mainPath.has(link)) return 4;
  if (!upper.item && !lower.item) return 3;
  if (upper.linksBelow.length === 1 && lower.linksAbove.length === 1) return 2;
  return 1 / (upper.linksBelow.length + lower.linksAbove.length);
}

/**
 * Where a link belongs among links that are sorted by their upper cells, by binary search.
 * @param {Link[]} sorted
 * @param {Link} link
 */
function insertionIndex(sorted, link) {
  let low = 0;
  let high = sorted.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle].upper.index < link.upper.index) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * Fills in each column's neighbours and slanted links.
 * @param {Cell[][]} layers
 * @param {Map<Cell, Column>} columnByCell
 */
function addConstraints(layers, columnByCell) {
  /** @param {Cell} cell */
  const columnOf = (cell) => /** @type {Column} */ (columnByCell.get(cell));
  for (const layer of layers) {
    for (const cell of layer) {
      const column = columnOf(cell);
      if (cell.index > 0) {
        const left = layer[cell.index - 1];
        const leftColumn = columnOf(left);
        const space = left.width > 0 && cell.width > 0 ? BOX_GAP : TRUNK_GAP;
        const gap = left.x - cell.x + (left.width + cell.width) / 2 + space;
        leftColumn.rightNeighbours.push({ column, gap });
        column.leftNeighbours.push({ column: leftColumn, gap });
        column.unsortedOnLeft++;
      }
      for (const { lower, upperShift, lowerShift } of cell.linksBelow) {
        const lowerColumn = columnOf(lower);
        if (lowerColumn === column) continue;
        const offset = lower.x + lowerShift - cell.x - upperShift;
        column.slantedLinks.push({ column: lowerColumn, offset });
        lowerColumn.slantedLinks.push({ column, offset: -offset });
      }
    }
  }
}

/**
 * Sets each column's `x`. It starts halfway between where packing to the left and to the right put it, and
 * then moves as far as its neighbours allow towards where its links are straightest.
 * @param {Column[]} columns
 */
function placeColumns(columns) {
  const leftToRight = sortLeftToRight(columns);
  const rightToLeft = [...leftToRight].reverse();
  for (const column of leftToRight) column.x = Math.max(0, minX(column));
  const packedLeft = leftToRight.map((column) => column.x);
  const width = packedLeft.reduce((max, x) => Math.max(max, x), 0);
  for (const column of rightToLeft) column.x = Math.min(width, maxX(column));
  leftToRight.forEach((column, index) => {
    column.x = (column.x + packedLeft[index]) / 2;
  });
  for (let pass = 0; pass < RELAXATION_PASSES; pass++) {
    const order = pass % 2 === 0 ? leftToRight : rightToLeft;
    for (const column of order) {
      column.x = Math.min(maxX(column), Math.max(minX(column), preferredX(column, width)));
    }
  }
}

/**
 * The columns in an order in which each comes after its left neighbours.
 * @param {Column[]} columns
 */
function sortLeftToRight(columns) {
  const order = columns.filter((column) => column.unsortedOnLeft === 0);
  // The loop goes on over the columns that it appends.
  for (const { rightNeighbours } of order) {
    for (const { column } of rightNeighbours) {
      column.unsortedOnLeft--;
      if (column.unsortedOnLeft === 0) order.push(column);
    }
  }
  return order;
}

/**
 * Where a column would best stand: at the median of what its links ask for, or else beside a neighbour.
 * @param {Column} column
 * @param {number} width That of all columns, packed.
 */
function preferredX(column, width) {
  if (column.slantedLinks.length > 0) {
    const positions = column.slantedLinks.map((link) => link.column.x + link.offset).sort((a, b) => a - b);
    return (positions[positions.length >> 1] + positions[(positions.length - 1) >> 1]) / 2;
  }
  if (column.leftNeighbours.length > 0) return minX(column);
  return Math.min(width, maxX(column));
}

/**
 * The least x that a column's left neighbours allow.
 * @param {Column} column
 */
function minX({ leftNeighbours }) {
  let x = -Infinity;
  for (const { column, gap } of leftNeighbours) x = Math.max(x, column.x + gap);
  return x;
}

/**
 * The greatest x that a column's right neighbours allow.
 * @param {Column} column
 */
function maxX({ rightNeighbours }) {
  let x = Infinity;
  for (const { column, gap } of rightNeighbours) x = Math.min(x, column.x - gap);
  return x;
}
