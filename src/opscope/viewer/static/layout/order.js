// Step 2: the order within each layer, chosen for few crossings.

/** @import { Cell } from "./ranks.js" */

const SWEEPS = 8;

/** Ports count as a fraction of a place, so that edges into one open group do not twist. */
const spot = (/** @type {Cell} */ cell, /** @type {number} */ shift) => cell.index + shift / (cell.width + 1);

/** @param {Cell[]} layer */
function renumber(layer) {
  layer.forEach((cell, at) => (cell.index = at));
}

/**
 * The crossings below one layer, counted as inversions by merge sort.
 * @param {Cell[]} layer
 */
function crossingsBelow(layer) {
  const links = layer.flatMap((cell) => cell.downs);
  if (links.length < 2) return 0;
  const pairs = links.map((link) => [spot(link.upper, link.upperShift), spot(link.lower, link.lowerShift)]);
  pairs.sort((a, b) => a[0] - b[0] || a[1] - b[1]);
  let count = 0;
  /** @type {(ends: number[]) => number[]} */
  const sorted = (ends) => {
    if (ends.length < 2) return ends;
    const [left, right] = [sorted(ends.slice(0, ends.length >> 1)), sorted(ends.slice(ends.length >> 1))];
    const merged = [];
    let taken = 0;
    for (const end of right) {
      while (taken < left.length && left[taken] <= end) merged.push(left[taken++]);
      count += left.length - taken;
      merged.push(end);
    }
    return merged.concat(left.slice(taken));
  };
  sorted(pairs.map((pair) => pair[1]));
  return count;
}

/**
 * Sorts a layer by where its cells' neighbours are. A cell with none keeps its place.
 * @param {Cell[]} layer
 * @param {boolean} byUpper
 * @param {boolean} swapTies Flipping ties on some sweeps gets out of dead ends.
 */
function sortLayer(layer, byUpper, swapTies) {
  if (layer.length < 2) return;
  const keyed = [];
  for (const cell of layer) {
    const links = byUpper ? cell.ups : cell.downs;
    let sum = 0;
    for (const link of links)
      sum += byUpper ? spot(link.upper, link.upperShift) : spot(link.lower, link.lowerShift);
    if (links.length) keyed.push({ cell, key: sum / links.length });
  }
  const places = keyed.map(({ cell }) => cell.index);
  keyed.sort((a, b) => a.key - b.key || (a.cell.index - b.cell.index) * (swapTies ? -1 : 1));
  keyed.forEach(({ cell }, at) => (layer[places[at]] = cell));
  renumber(layer);
}

/**
 * Depth first from the top, which is already free of crossings for a tree.
 * @param {Cell[][]} layers
 */
function orderByDescent(layers) {
  const seen = new Set();
  const filled = layers.map(() => 0);
  const pending = layers.flat().reverse();
  for (let cell = pending.pop(); cell; cell = pending.pop()) {
    if (seen.has(cell)) continue;
    seen.add(cell);
    layers[cell.layer][filled[cell.layer]++] = cell;
    for (let at = cell.downs.length - 1; at >= 0; at--) pending.push(cell.downs[at].lower);
  }
  layers.forEach(renumber);
}

/**
 * Reorders the layers in place, and returns the crossings that remain.
 * @param {Cell[][]} layers
 */
export function orderLayers(layers) {
  const crossings = () => layers.reduce((sum, layer) => sum + crossingsBelow(layer), 0);
  orderByDescent(layers);
  let fewest = crossings();
  let best = layers.map((layer) => [...layer]);
  for (let sweep = 0; sweep < SWEEPS && fewest; sweep++) {
    const downwards = sweep % 2 === 1;
    for (const layer of downwards ? layers : [...layers].reverse())
      sortLayer(layer, downwards, sweep % 4 >= 2);
    const now = crossings();
    if (now < fewest) [fewest, best] = [now, layers.map((layer) => [...layer])];
  }
  best.forEach((layer, at) => renumber((layers[at] = layer)));
  return fewest;
}
