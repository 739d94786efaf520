// Step 2 of the layered layout: the order within each layer, chosen for few crossings.

/** @import { Cell } from "./ranks.js" */

const MAX_SWEEPS = 8;

/**
 * Reorders the layers in place by the barycentre method, and returns the crossings that remain.
 * @param {Cell[][]} layers
 */
export function orderLayers(layers) {
  orderDepthFirst(layers);
  let fewestCrossings = countCrossings(layers);
  let bestLayers = layers.map((layer) => [...layer]);
  for (let sweep = 0; sweep < MAX_SWEEPS && fewestCrossings > 0; sweep++) {
    const isDownwards = sweep % 2 === 1;
    const swapTies = sweep % 4 >= 2;
    const inSweepOrder = isDownwards ? layers : [...layers].reverse();
    for (const layer of inSweepOrder) sortByBarycentre(layer, isDownwards, swapTies);
    const crossings = countCrossings(layers);
    if (crossings < fewestCrossings) {
      fewestCrossings = crossings;
      bestLayers = layers.map((layer) => [...layer]);
    }
  }
  bestLayers.forEach((layer, index) => {
    layers[index] = layer;
    renumber(layer);
  });
  return fewestCrossings;
}

/**
 * Orders the cells as a depth-first walk from the top meets them, which leaves a tree free of crossings.
 * @param {Cell[][]} layers
 */
function orderDepthFirst(layers) {
  const seen = new Set();
  const nextIndex = layers.map(() => 0);
  const stack = layers.flat().reverse();
  for (let cell = stack.pop(); cell; cell = stack.pop()) {
    if (seen.has(cell)) continue;
    seen.add(cell);
    layers[cell.layer][nextIndex[cell.layer]] = cell;
    nextIndex[cell.layer]++;
    for (let i = cell.linksBelow.length - 1; i >= 0; i--) stack.push(cell.linksBelow[i].lower);
  }
  layers.forEach(renumber);
}

/**
 * Sorts a layer by the mean position of each cell's neighbours. A cell with none stays where it is.
 * @param {Cell[]} layer
 * @param {boolean} byLayerAbove Or else by the layer below.
 * @param {boolean} swapTies Flipping ties on some sweeps gets out of dead ends.
 */
function sortByBarycentre(layer, byLayerAbove, swapTies) {
  if (layer.length < 2) return;
  const movable = [];
  for (const cell of layer) {
    const links = byLayerAbove ? cell.linksAbove : cell.linksBelow;
    if (links.length === 0) continue;
    let sum = 0;
    for (const link of links) {
      if (byLayerAbove) sum += endPosition(link.upper, link.upperShift);
      else sum += endPosition(link.lower, link.lowerShift);
    }
    movable.push({ cell, barycentre: sum / links.length });
  }
  const indices = movable.map(({ cell }) => cell.index);
  const tieSign = swapTies ? -1 : 1;
  movable.sort((a, b) => a.barycentre - b.barycentre || (a.cell.index - b.cell.index) * tieSign);
  for (let i = 0; i < movable.length; i++) layer[indices[i]] = movable[i].cell;
  renumber(layer);
}

/** @param {Cell[][]} layers */
function countCrossings(layers) {
  return layers.reduce((sum, layer) => sum + countCrossingsBelow(layer), 0);
}

/**
 * The crossings below one layer. With its links sorted by their upper ends, each is an inversion of the
 * lower ends.
 * @param {Cell[]} layer
 */
function countCrossingsBelow(layer) {
  const links = layer.flatMap((cell) => cell.linksBelow);
  if (links.length < 2) return 0;
  const positions = links.map((link) => ({
    upper: endPosition(link.upper, link.upperShift),
    lower: endPosition(link.lower, link.lowerShift),
  }));
  positions.sort((a, b) => a.upper - b.upper || a.lower - b.lower);
  return countInversions(positions.map(({ lower }) => lower));
}

/**
 * How many pairs of the numbers are out of order, counted during a merge sort.
 * @param {number[]} numbers
 */
function countInversions(numbers) {
  let inversions = 0;

  /**
   * @param {number[]} part
   * @returns {number[]}
   */
  function mergeSort(part) {
    if (part.length < 2) return part;
    const half = part.length >> 1;
    const left = mergeSort(part.slice(0, half));
    const right = mergeSort(part.slice(half));
    const merged = [];
    let leftIndex = 0;
    for (const number of right) {
      while (leftIndex < left.length && left[leftIndex] <= number) merged.push(left[leftIndex++]);
      inversions += left.length - leftIndex;
      merged.push(number);
    }
    return merged.concat(left.slice(leftIndex));
  }

  mergeSort(numbers);
  return inversions;
}

/**
 * The position in its layer of a link's end. A port's shift counts as a fraction of a position, so that
 * edges into one open group do not twist.
 * @param {Cell} cell
 * @param {number} shift
 */
function endPosition(cell, shift) {
  return cell.index + shift / (cell.width + 1);
}

/** @param {Cell[]} layer */
function renumber(layer) {
  for (let index = 0; index < layer.length; index++) layer[index].index = index;
}
