// Step 1 of the layered layout: a layer for each box, and a trunk of bends for each long net.

/**
 * @typedef {object} Item A box of one group.
 * @property {number} width
 * @property {number} height
 * @property {number} weight How much it counts towards the main path.
 * @property {number} order Where it stands in the program; decides which edge of a cycle runs backwards.
 * @property {"top" | "bottom"} [pin] For the group's own ports.
 * @property {Map<number, number>} [inlets] For an open group: by net, the distance of its port from the left.
 * @property {Map<number, number>} [outlets]
 *
 * @typedef {object} Net One producer and all its consumers.
 * @property {number} id
 * @property {number} source
 * @property {number[]} targets
 *
 * @typedef {object} Cell A box, or one layer's piece of a trunk.
 * @property {number} item -1 for a piece of trunk.
 * @property {number} net
 * @property {number} layer
 * @property {number} width
 * @property {number} weight
 * @property {number} index Its place in the layer.
 * @property {number} x Its centre.
 * @property {Link[]} ups
 * @property {Link[]} downs
 *
 * @typedef {object} Link From one layer to the next. The shifts are from the cells' centres.
 * @property {Cell} upper
 * @property {Cell} lower
 * @property {number} net
 * @property {number} upperShift
 * @property {number} lowerShift
 *
 * @typedef {object} Turn Where a backward trunk leaves its source or reaches its target.
 * @property {Cell} box
 * @property {Cell} trunk
 * @property {number} shift
 * @property {boolean} leaving
 */

/**
 * Dependency order. Where only cycles remain, the item that is first in the program goes next.
 * @param {Item[]} items
 * @param {number[][]} next
 */
function sequence(items, next) {
  const waiting = items.map(() => 0);
  for (const targets of next) for (const target of targets) waiting[target]++;
  const byOrder = items.map((_, at) => at).sort((a, b) => items[a].order - items[b].order);
  const order = byOrder.filter((at) => !waiting[at]);
  const placed = new Set(order);
  for (let done = 0, fallback = 0; done < items.length; done++) {
    if (done === order.length) {
      while (placed.has(byOrder[fallback])) fallback++;
      order.push(byOrder[fallback]);
      placed.add(byOrder[fallback]);
    }
    for (const target of next[order[done]]) {
      if (--waiting[target] || placed.has(target)) continue;
      order.push(target);
      placed.add(target);
    }
  }
  return order;
}

/**
 * @param {Item[]} items
 * @param {Net[]} nets
 */
function assignLayers(items, nets) {
  /** @type {number[][]} */
  const next = items.map(() => []);
  const fed = items.map(() => 0);
  for (const net of nets) {
    for (const target of net.targets) {
      next[net.source].push(target);
      fed[target] += net.targets.length === 1 ? 1 : 0;
    }
  }
  const order = sequence(items, next);
  const position = items.map(() => 0);
  order.forEach((item, at) => (position[item] = at));
  const forward = next.map((targets, item) => targets.filter((target) => position[target] > position[item]));
  const first = items.some((item) => item.pin === "top") ? 1 : 0;
  /** @type {number[]} */
  const layers = items.map((item) => (item.pin === "top" ? 0 : first));
  for (const item of order) {
    for (const target of forward[item]) layers[target] = Math.max(layers[target], layers[item] + 1);
  }
  const last = layers.reduce((most, layer, at) => Math.max(most, layer + (items[at].pin ? 0 : 1)), 0);
  items.forEach((item, at) => item.pin === "bottom" && (layers[at] = Math.max(last, 1)));
  // A side branch moves down to where it is needed, so that it does not hang from the top.
  const free = items.map(() => true);
  for (const item of order)
    for (const target of forward[item]) free[target] &&= free[item] && next[item].length === 1;
  for (const item of order.reverse()) {
    if (items[item].pin || !forward[item].length || !free[item] || fed[item] > 1) continue;
    layers[item] = forward[item].reduce((least, target) => Math.min(least, layers[target]), Infinity) - 1;
  }
  return layers;
}

/**
 * @param {Item[]} items
 * @param {Net[]} nets
 */
export function buildLayers(items, nets) {
  const ranks = assignLayers(items, nets);
  /** @type {Cell[][]} */
  const layers = Array.from({ length: ranks.reduce((a, b) => Math.max(a, b), -1) + 1 }, () => []);
  /** @type {(item: number, net: number, layer: number) => Cell} */
  const addCell = (item, net, layer) => {
    const { width = 0, weight = 0 } = items[item] ?? {};
    const cell = { item, net, layer, width, weight, index: layers[layer].length, x: 0, ups: [], downs: [] };
    layers[layer].push(cell);
    return cell;
  };
  /** @type {(cell: Cell, side: "inlets" | "outlets", net: number) => number} */
  const shift = (cell, side, net) => (items[cell.item]?.[side]?.get(net) ?? cell.width / 2) - cell.width / 2;
  /** @type {(upper: Cell, lower: Cell, net: number) => void} */
  const join = (upper, lower, net) => {
    const link = {
      upper,
      lower,
      net,
      upperShift: shift(upper, "outlets", net),
      lowerShift: shift(lower, "inlets", net),
    };
    upper.downs.push(link);
    lower.ups.push(link);
  };
  const boxes = items.map((_, at) => addCell(at, -1, ranks[at]));
  /** @type {Turn[]} */
  const turns = [];
  for (const { id, source, targets } of nets) {
    const from = boxes[source];
    const trunk = [from];
    /** @type {Cell[]} */
    const back = [];
    for (const to of targets.map((target) => boxes[target])) {
      const span = to.layer - from.layer;
      while (trunk.length < span) {
        trunk.push(addCell(-1, id, from.layer + trunk.length));
        join(trunk[trunk.length - 2], trunk[trunk.length - 1], id);
      }
      if (span > 0) {
        join(trunk[span - 1], to, id);
        continue;
      }
      while (back.length <= -span) {
        back.push(addCell(-1, id, from.layer - back.length));
        if (back.length > 1) join(back[back.length - 1], back[back.length - 2], id);
      }
      turns.push({ box: to, trunk: back[-span], shift: shift(to, "inlets", id), leaving: false });
    }
    if (back.length)
      turns.push({ box: from, trunk: back[0], shift: shift(from, "outlets", id), leaving: true });
  }
  return { layers, boxes, turns };
}
