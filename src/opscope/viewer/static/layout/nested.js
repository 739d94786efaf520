// The layout of groups within groups. Each open group is laid out alone, innermost first, with a port
// for each net that crosses its border, and is then one box to the group around it.

import { layoutLayered } from "./layered.js";

/** @import { Layout } from "./layered.js" */
/** @import { Item, Net } from "./ranks.js" */

/**
 * @typedef {object} Request The boxes to lay out. Box 0 is the root, and a parent comes before its children.
 * @property {number[]} parent
 * @property {number[]} width Of an open group, the least that its title needs.
 * @property {number[]} height
 * @property {number[]} weight How much the box counts towards the main path, which is drawn straight.
 * @property {number[]} order Where the box stands in the program.
 * @property {number[]} edges Pairs of source and target, each pair once. Neither is an open group.
 *
 * @typedef {object} Drawing The result, in flat arrays. A net goes by the number of its source box.
 * @property {Float64Array} rects x, y, width and height of each box.
 * @property {Float64Array} segments net, x1, y1, x2, y2, bulge and hasArrow of each `Segment`.
 * @property {Float64Array} labels net, x, y and maxWidth of each `Label`.
 * @property {number} crossings
 *
 * @typedef {Map<number, {source: number, targets: Set<number>}>} GroupNets
 * By net, the boxes that produce and consume it in one group. Either may be `INPUT_PORT` or `OUTPUT_PORT`.
 *
 * @typedef {{net: number, item: number, isInput: boolean}} Port Where a net crosses a group's border.
 *
 * @typedef {{layout: Layout, left: number, top: number}} Content A group's inside, and its offset there.
 */

const ROOT = 0;
const INPUT_PORT = -1;
const OUTPUT_PORT = -2;
const PADDING = 18;
/** From a group's top to its input ports. */
const HEADER_ABOVE_PORTS = 18;
/** With no port above it, the first box needs room under the title for an overlay's number. */
const HEADER_ABOVE_BOXES = 38;

/**
 * Lays out all boxes and edges.
 * @param {Request} request
 * @returns {Drawing}
 */
export function layoutNested(request) {
  const { parent } = request;
  /** @type {Item[]} */
  const boxes = parent.map((_, box) => ({
    width: request.width[box],
    height: request.height[box],
    weight: request.weight[box],
    order: request.order[box],
  }));
  /** @type {number[][]} By box. Only the root and open groups have an entry, likewise in `contents`. */
  const members = [[]];
  for (let box = 1; box < parent.length; box++) {
    members[parent[box]] ??= [];
    members[parent[box]].push(box);
  }
  const netsByGroup = splitEdgesByGroup(request);
  /** @type {Content[]} */
  const contents = [];
  for (let group = members.length - 1; group >= 0; group--) {
    if (!members[group]) continue;
    contents[group] = layoutGroup(boxes, group, members[group], netsByGroup[group] ?? new Map());
  }
  return assembleDrawing(boxes, members, contents);
}

/**
 * Cuts each edge at the borders of groups, and returns each group's nets.
 * @param {Request} request
 */
function splitEdgesByGroup({ parent, edges }) {
  const depth = [0];
  for (let box = 1; box < parent.length; box++) depth.push(depth[parent[box]] + 1);
  /** @type {GroupNets[]} */
  const netsByGroup = [];

  /**
   * @param {number} group
   * @param {number} net
   * @param {number} source
   * @param {number} target
   */
  function connect(group, net, source, target) {
    netsByGroup[group] ??= new Map();
    const nets = netsByGroup[group];
    if (!nets.has(net)) nets.set(net, { source, targets: new Set() });
    nets.get(net)?.targets.add(target);
  }

  for (let i = 0; i < edges.length; i += 2) {
    const net = edges[i];
    let source = net;
    let target = edges[i + 1];
    // The deeper end steps out of its group until both are in the same one.
    while (parent[source] !== parent[target]) {
      if (depth[source] >= depth[target]) {
        connect(parent[source], net, source, OUTPUT_PORT);
        source = parent[source];
      } else {
        connect(parent[target], net, INPUT_PORT, target);
        target = parent[target];
      }
    }
    connect(parent[source], net, source, target);
  }
  return netsByGroup;
}

/**
 * Lays out the inside of one group, and sets the size and ports of the group's own box.
 * @param {Item[]} boxes
 * @param {number} group
 * @param {number[]} members
 * @param {GroupNets} groupNets
 * @returns {Content}
 */
function layoutGroup(boxes, group, members, groupNets) {
  const { items, nets, ports } = collectItems(boxes, group, members, groupNets);
  const layout = layoutLayered(items, nets);
  const box = boxes[group];
  if (group === ROOT) {
    box.width = Math.max(box.width, layout.width);
    box.height = layout.height;
    return { layout, left: (box.width - layout.width) / 2, top: 0 };
  }
  const top = ports.some((port) => port.isInput) ? HEADER_ABOVE_PORTS : HEADER_ABOVE_BOXES;
  box.width = Math.max(box.width, layout.width + 2 * PADDING);
  box.height = top + layout.height;
  if (ports.every((port) => port.isInput)) box.height += PADDING; // output ports would lie on the border
  const left = (box.width - layout.width) / 2;
  const content = { layout, left, top };
  attachPorts(box, ports, content);
  // A label must not reach out of its group, where a neighbour may stand.
  for (const label of layout.labels) label.maxWidth = Math.min(label.maxWidth, layout.width + left - label.x);
  return content;
}

/**
 * A group as `layoutLayered` takes it. The items are its members and then its ports.
 * @param {Item[]} boxes
 * @param {number} group
 * @param {number[]} members
 * @param {GroupNets} groupNets
 */
function collectItems(boxes, group, members, groupNets) {
  const items = members.map((box) => boxes[box]);
  const itemByBox = new Map(members.map((box, item) => [box, item]));
  /** @type {Port[]} */
  const ports = [];

  /**
   * The index of the item at one end of a net. For a port, that is a new item.
   * @param {number} box
   * @param {number} net
   */
  function itemFor(box, net) {
    if (box >= 0) return itemByBox.get(box) ?? 0;
    const item = items.length;
    const isInput = box === INPUT_PORT;
    ports.push({ net, item, isInput });
    // Ports weigh a little, so that the main path runs on through them: in from the nearest producer.
    if (isInput) {
      const distance = Math.abs(boxes[group].order - boxes[net].order);
      items.push({ width: 0, height: 0, weight: 1 / (1 + distance), order: -1e12, pin: "top" });
    } else {
      items.push({ width: 0, height: 0, weight: 1, order: 1e12, pin: "bottom" });
    }
    return item;
  }

  /** @type {Net[]} */
  const nets = [...groupNets].map(([id, { source, targets }]) => ({
    id,
    source: itemFor(source, id),
    targets: [...targets].map((target) => itemFor(target, id)),
  }));
  return { items, nets, ports };
}

/**
 * Records on a group's box where its ports are, and adds a line from each port to the group's border.
 * @param {Item} box
 * @param {Port[]} ports
 * @param {Content} content
 */
function attachPorts(box, ports, { layout, left, top }) {
  box.inputPorts = new Map();
  box.outputPorts = new Map();
  for (const { net, item, isInput } of ports) {
    const { x, y } = layout.positions[item];
    let borderY;
    if (isInput) {
      box.inputPorts.set(net, left + x);
      borderY = -top;
    } else {
      box.outputPorts.set(net, left + x);
      borderY = layout.height;
    }
    if (y === borderY) continue;
    const y1 = Math.min(y, borderY);
    const y2 = Math.max(y, borderY);
    layout.segments.push({ net, x1: x, y1, x2: x, y2, bulge: 0, hasArrow: false });
  }
}

/**
 * Moves each group's content to where the group ended up, outermost first, and packs all into flat arrays.
 * @param {Item[]} boxes
 * @param {number[][]} members
 * @param {Content[]} contents
 * @returns {Drawing}
 */
function assembleDrawing(boxes, members, contents) {
  const rects = new Float64Array(4 * boxes.length);
  rects.set([0, 0, boxes[ROOT].width, boxes[ROOT].height]);
  /** @type {number[]} */
  const segments = [];
  /** @type {number[]} */
  const labels = [];
  let crossings = 0;
  contents.forEach(({ layout, left, top }, group) => {
    const dx = rects[4 * group] + left;
    const dy = rects[4 * group + 1] + top;
    members[group].forEach((box, item) => {
      const { x, y } = layout.positions[item];
      rects.set([dx + x, dy + y, boxes[box].width, boxes[box].height], 4 * box);
    });
    for (const { net, x1, y1, x2, y2, bulge, hasArrow } of layout.segments) {
      segments.push(net, dx + x1, dy + y1, dx + x2, dy + y2, bulge, Number(hasArrow));
    }
    for (const { net, x, y, maxWidth } of layout.labels) labels.push(net, dx + x, dy + y, maxWidth);
    crossings += layout.crossings;
  });
  return { rects, segments: Float64Array.from(segments), labels: Float64Array.from(labels), crossings };
}
