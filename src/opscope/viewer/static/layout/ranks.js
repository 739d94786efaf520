// Step 1 of the layered layout: a layer for each box, and a trunk for each net that spans layers.
//
// A net is one producer with all its consumers. Its long edges share one trunk: a chain of dummy cells, one
// in each layer that the edges pass through.

/**
 * @typedef {object} Item A box of the group that is laid out, or one of that group's own ports.
 * @property {number} width 0 for a port.
 * @property {number} height
 * @property {number} weight How much it counts towards the main path.
 * @property {number} order Where it stands in the program; decides which edge of a cycle runs backwards.
 * @property {"top" | "bottom"} [pin] For a port: the border of the group that it lies on.
 * @property {Map<number, number>} [inputPorts] For an open group: by net, its port's distance from the left.
 * @property {Map<number, number>} [outputPorts]
 *
 * @typedef {object} Net One producer and all its consumers, as indices of items.
 * @property {number} id
 * @property {number} source
 * @property {number[]} targets
 *
 * @typedef {object} Cell What takes a place in a layer: an item, or one piece of a trunk.
 * @property {Item | null} item null for a piece of a trunk.
 * @property {number} net The trunk's net, or -1 for an item.
 * @property {number} layer
 * @property {number} width
 * @property {number} height
 * @property {number} index Its position in the layer.
 * @property {number} x Its centre.
 * @property {Link[]} linksAbove
 * @property {Link[]} linksBelow
 *
 * @typedef {object} Link The piece of an edge from one layer to the next.
 * @property {Cell} upper
 * @property {Cell} lower
 * @property {number} net
 * @property {number} upperShift How far right of the upper cell's centre it starts.
 * @property {number} lowerShift How far right of the lower cell's centre it ends.
 *
 * @typedef {object} UTurn Where a trunk that runs backwards leaves its source or reaches a target.
 * @property {Cell} box
 * @property {Cell} trunk The trunk's piece in the box's layer.
 * @property {number} shift How far right of the box's centre the edge meets it.
 * @property {boolean} isAtSource
 *
 * @typedef {object} LayeredGraph
 * @property {Cell[][]} layers From the top.
 * @property {Cell[]} itemCells The cell of each item.
 * @property {UTurn[]} uTurns
 */

/**
 * Puts each item in a layer, and links the cells of each net.
 * @param {Item[]} items
 * @param {Net[]} nets
 * @returns {LayeredGraph}
 */
export function buildLayers(items, nets) {
  const layerOf = assignLayers(items, nets);
  const lastLayer = layerOf.reduce((max, layer) => Math.max(max, layer), -1);
  /** @type {Cell[][]} */
  const layers = Array.from({ length: lastLayer + 1 }, () => []);
  const itemCells = items.map((item, index) => addCell(layers, layerOf[index], item, -1));
  /** @type {LayeredGraph} */
  const graph = { layers, itemCells, uTurns: [] };
  for (const net of nets) addNet(graph, net);
  return graph;
}

/**
 * The layer of each item: as high as its producers allow, but for ports and side branches.
 * @param {Item[]} items
 * @param {Net[]} nets
 */
function assignLayers(items, nets) {
  /** @type {number[][]} */
  const successors = items.map(() => []);
  for (const { source, targets } of nets) {
    for (const target of targets) successors[source].push(target);
  }
  const order = topologicalOrder(items, successors);
  const forward = withoutBackEdges(successors, order);

  const firstBoxLayer = items.some((item) => item.pin === "top") ? 1 : 0;
  /** @type {number[]} */
  const layerOf = items.map((item) => (item.pin === "top" ? 0 : firstBoxLayer));
  for (const item of order) {
    for (const target of forward[item]) layerOf[target] = Math.max(layerOf[target], layerOf[item] + 1);
  }
  lowerOutputPorts(items, layerOf);

  // A side branch moves down to where it is needed, so that it does not hang from the top.
  const isSideBranch = findSideBranches(nets, successors, forward, order);
  for (const item of order.reverse()) {
    if (!isSideBranch[item] || items[item].pin || forward[item].length === 0) continue;
    const firstUse = forward[item].reduce((min, target) => Math.min(min, layerOf[target]), Infinity);
    layerOf[item] = firstUse - 1;
  }
  return layerOf;
}

/**
 * The items in dependency order. Where only cycles remain, the one that is first in the program goes next.
 * @param {Item[]} items
 * @param {number[][]} successors
 */
function topologicalOrder(items, successors) {
  const inDegree = items.map(() => 0);
  for (const targets of successors) {
    for (const target of targets) inDegree[target]++;
  }
  const programOrder = items.map((_, item) => item).sort((a, b) => items[a].order - items[b].order);
  const order = programOrder.filter((item) => inDegree[item] === 0);
  const placed = new Set(order);
  let firstUnplaced = 0;
  for (let position = 0; position < items.length; position++) {
    if (position === order.length) {
      while (placed.has(programOrder[firstUnplaced])) firstUnplaced++;
      order.push(programOrder[firstUnplaced]);
      placed.add(programOrder[firstUnplaced]);
    }
    for (const target of successors[order[position]]) {
      inDegree[target]--;
      if (inDegree[target] === 0 && !placed.has(target)) {
        order.push(target);
        placed.add(target);
      }
    }
  }
  return order;
}

/**
 * Each item's successors that come after it in `order`.
 * @param {number[][]} successors
 * @param {number[]} order
 */
function withoutBackEdges(successors, order) {
  const positionOf = order.map(() => 0);
  for (let position = 0; position < order.length; position++) positionOf[order[position]] = position;
  return successors.map((targets, item) => targets.filter((target) => positionOf[target] > positionOf[item]));
}

/**
 * Moves the group's output ports to a layer below all its boxes.
 * @param {Item[]} items
 * @param {number[]} layerOf
 */
function lowerOutputPorts(items, layerOf) {
  let portLayer = 1;
  items.forEach((item, index) => {
    const firstAllowed = item.pin ? layerOf[index] : layerOf[index] + 1;
    portLayer = Math.max(portLayer, firstAllowed);
  });
  items.forEach((item, index) => {
    if (item.pin === "bottom") layerOf[index] = portLayer;
  });
}

/**
 * Whether each item is on a side branch: nothing upstream of it has a second consumer, and it does not
 * itself join several such branches.
 * @param {Net[]} nets
 * @param {number[][]} successors
 * @param {number[][]} forward The successors without those that close a cycle.
 * @param {number[]} order
 */
function findSideBranches(nets, successors, forward, order) {
  const isSideBranch = order.map(() => true);
  for (const item of order) {
    if (isSideBranch[item] && successors[item].length === 1) continue;
    for (const target of forward[item]) isSideBranch[target] = false;
  }
  const unsharedInputs = order.map(() => 0);
  for (const { targets } of nets) {
    if (targets.length !== 1) continue;
    const target = targets[0];
    unsharedInputs[target]++;
    if (unsharedInputs[target] > 1) isSideBranch[target] = false;
  }
  return isSideBranch;
}

/**
 * Links a net's source to its targets, through one trunk downwards and, in a cycle, one upwards.
 * @param {LayeredGraph} graph
 * @param {Net} net
 */
function addNet({ layers, itemCells, uTurns }, { id, source, targets }) {
  const from = itemCells[source];
  // In both trunks, a cell's index is its distance in layers from the source.
  const trunk = [from];
  /** @type {Cell[]} */
  const backTrunk = [];
  for (const target of targets) {
    const to = itemCells[target];
    const span = to.layer - from.layer;
    if (span > 0) {
      while (trunk.length < span) {
        const cell = addCell(layers, from.layer + trunk.length, null, id);
        addLink(trunk[trunk.length - 1], cell, id);
        trunk.push(cell);
      }
      addLink(trunk[span - 1], to, id);
    } else {
      while (backTrunk.length <= -span) {
        const cell = addCell(layers, from.layer - backTrunk.length, null, id);
        if (backTrunk.length > 0) addLink(cell, backTrunk[backTrunk.length - 1], id);
        backTrunk.push(cell);
      }
      const shift = portShift(to, to.item?.inputPorts, id);
      uTurns.push({ box: to, trunk: backTrunk[-span], shift, isAtSource: false });
    }
  }
  if (backTrunk.length > 0) {
    const shift = portShift(from, from.item?.outputPorts, id);
    uTurns.push({ box: from, trunk: backTrunk[0], shift, isAtSource: true });
  }
}

/**
 * Appends a cell to a layer, and returns it.
 * @param {Cell[][]} layers
 * @param {number} layer
 * @param {Item | null} item
 * @param {number} net
 */
function addCell(layers, layer, item, net) {
  /** @type {Cell} */
  const cell = {
    item,
    net,
    layer,
    width: item?.width ?? 0,
    height: item?.height ?? 0,
    index: layers[layer].length,
    x: 0,
    linksAbove: [],
    linksBelow: [],
  };
  layers[layer].push(cell);
  return cell;
}

/**
 * @param {Cell} upper
 * @param {Cell} lower
 * @param {number} net
 */
function addLink(upper, lower, net) {
  const upperShift = portShift(upper, upper.item?.outputPorts, net);
  const lowerShift = portShift(lower, lower.item?.inputPorts, net);
  const link = { upper, lower, net, upperShift, lowerShift };
  upper.linksBelow.push(link);
  lower.linksAbove.push(link);
}

/**
 * How far right of a cell's centre a net's port lies. Only an open group has ports; for others it is 0.
 * @param {Cell} cell
 * @param {Map<number, number> | undefined} ports
 * @param {number} net
 */
function portShift(cell, ports, net) {
  const fromLeft = ports?.get(net);
  if (fromLeft === undefined) return 0;
  return fromLeft - cell.width / 2;
}
