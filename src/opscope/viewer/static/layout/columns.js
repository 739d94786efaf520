// Step 3: x positions. Cells are tied into straight columns, the main path first and trunks next.

/** @import { Cell, Link } from "./ranks.js" */

/**
 * @typedef {object} Column
 * @property {number} x
 * @property {{column: Column, gap: number}[]} lefts The least distance to each neighbour.
 * @property {{column: Column, gap: number}[]} rights
 * @property {{column: Column, offset: number}[]} pulls Where its slanted links would have it.
 * @property {number} waiting
 */

const BOX_GAP = 26;
const TRUNK_GAP = 18;
const RELAXATIONS = 12;

/**
 * The links of the path with the most weight.
 * @param {Cell[][]} layers
 */
function mainPath(layers) {
  /** @type {Map<Cell, {weight: number, link?: Link}>} */
  const best = new Map();
  const weightOf = (/** @type {Cell | undefined} */ cell) => (cell && best.get(cell)?.weight) ?? -1;
  let end;
  for (const cell of layers.flat()) {
    let link;
    for (const up of cell.ups) if (weightOf(up.upper) > weightOf(link?.upper)) link = up;
    best.set(cell, { weight: cell.weight + Math.max(0, weightOf(link?.upper)), link });
    if (weightOf(cell) >= weightOf(end)) end = cell;
  }
  const path = new Set();
  for (let link = end && best.get(end)?.link; link; link = best.get(link.upper)?.link) path.add(link);
  return path;
}

/**
 * The links below a layer that will run straight: at most one for each cell, and no two that cross.
 * @param {Cell[]} layer
 * @param {Set<Link>} main
 */
function straightLinks(layer, main) {
  /** @type {(link: Link) => number} */
  const priority = (link) => {
    if (main.has(link)) return 4;
    if (link.upper.item < 0 && link.lower.item < 0) return 3;
    const alone = link.upper.downs.length === 1 && link.lower.ups.length === 1;
    return alone ? 2 : 1 / (link.upper.downs.length + link.lower.ups.length);
  };
  /** @type {Link[]} */
  const chosen = [];
  for (const link of layer.flatMap((cell) => cell.downs).sort((a, b) => priority(b) - priority(a))) {
    let [low, high] = [0, chosen.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (chosen[middle].upper.index < link.upper.index) low = middle + 1;
      else high = middle;
    }
    const [before, after] = [chosen[low - 1], chosen[low]];
    if (before && before.lower.index >= link.lower.index) continue;
    if (after && (after.upper === link.upper || after.lower.index <= link.lower.index)) continue;
    chosen.splice(low, 0, link);
  }
  return chosen;
}

/**
 * Sets each cell's `x`.
 * @param {Cell[][]} layers
 */
export function placeColumns(layers) {
  const main = mainPath(layers);
  /** @type {Column[]} */
  const all = [];
  /** @type {Map<Cell, Column>} */
  const homes = new Map();
  const home = (/** @type {Cell} */ cell) => /** @type {Column} */ (homes.get(cell));
  // Until the end, a cell's x is measured from its column.
  for (const layer of layers) {
    for (const cell of layer) {
      if (!homes.has(cell))
        homes.set(cell, all[all.push({ x: 0, lefts: [], rights: [], pulls: [], waiting: 0 }) - 1]);
    }
    for (const { upper, lower, upperShift, lowerShift } of straightLinks(layer, main)) {
      homes.set(lower, home(upper));
      lower.x = upper.x + upperShift - lowerShift;
    }
  }
  for (const layer of layers) {
    layer.forEach((cell, at) => {
      const left = layer[at - 1];
      if (left) {
        const gap =
          left.x - cell.x + (left.width + cell.width) / 2 + (left.width && cell.width ? BOX_GAP : TRUNK_GAP);
        home(left).rights.push({ column: home(cell), gap });
        home(cell).lefts.push({ column: home(left), gap });
        home(cell).waiting++;
      }
      for (const { lower, upperShift, lowerShift } of cell.downs) {
        if (home(lower) === home(cell)) continue;
        const offset = lower.x + lowerShift - cell.x - upperShift;
        home(cell).pulls.push({ column: home(lower), offset });
        home(lower).pulls.push({ column: home(cell), offset: -offset });
      }
    });
  }
  settle(all);
  for (const [cell, column] of homes) cell.x += column.x;
}

/**
 * Starts halfway between packed left and packed right, then lets each column follow its pulls.
 * @param {Column[]} all
 */
function settle(all) {
  const order = all.filter((column) => !column.waiting);
  for (const { rights } of order) for (const { column } of rights) if (!--column.waiting) order.push(column);
  const reversed = [...order].reverse();
  const least = (/** @type {Column} */ { lefts }) =>
    lefts.reduce((x, n) => Math.max(x, n.column.x + n.gap), -Infinity);
  const most = (/** @type {Column} */ { rights }) =>
    rights.reduce((x, n) => Math.min(x, n.column.x - n.gap), Infinity);
  for (const column of order) column.x = Math.max(0, least(column));
  const packedLeft = order.map((column) => column.x);
  const width = packedLeft.reduce((a, b) => Math.max(a, b), 0);
  for (const column of reversed) column.x = Math.min(width, most(column));
  order.forEach((column, at) => (column.x = (column.x + packedLeft[at]) / 2));
  for (let pass = 0; pass < RELAXATIONS; pass++) {
    for (const column of pass % 2 ? reversed : order) {
      const wishes = column.pulls.map((pull) => pull.column.x + pull.offset).sort((a, b) => a - b);
      const middle = (wishes[wishes.length >> 1] + wishes[(wishes.length - 1) >> 1]) / 2;
      const wish = wishes.length
        ? middle
        : Number.isFinite(least(column))
          ? least(column)
          : Math.min(width, most(column));
      column.x = Math.min(most(column), Math.max(least(column), wish));
    }
  }
}
