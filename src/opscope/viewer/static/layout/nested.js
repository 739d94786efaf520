// The layout of groups within groups. Each open group is laid out alone, innermost first, with a port
// for each net that crosses its border, and is then one box to the group around it.

import { layered } from "./layered.js";

/** @import { Item, Net } from "./ranks.js" */

/**
 * @typedef {object} Request Box 0 is the root, and a parent comes before its children.
 * @property {number[]} parent
 * @property {number[]} width Of an open group, the least that its title needs.
 * @property {number[]} height
 * @property {number[]} weight
 * @property {number[]} order
 * @property {number[]} edges Pairs of source and target, each pair once. Neither is an open group.
 *
 * @typedef {object} Drawing A net goes by the number of its source box.
 * @property {Float64Array} rects x, y, width and height of each box.
 * @property {Float64Array} segments net, x1, y1, x2, y2, bulge and arrow of each.
 * @property {Float64Array} labels net, x, y and room of each.
 * @property {number} crossings
 */

const PADDING = 18;
const HEADER = 28;
const ENTRY = -1;
const EXIT = -2;

/**
 * For each group, by net: who gives it there and who takes it. Either may be a port.
 * @param {Request} request
 */
function netsByGroup({ parent, edges }) {
  const depth = [0];
  for (let box = 1; box < parent.length; box++) depth.push(depth[parent[box]] + 1);
  /** @type {Map<number, {source: number, targets: Set<number>}>[]} */
  const groups = [];
  /** @type {(group: number, net: number, source: number, target: number) => void} */
  const connect = (group, net, source, target) => {
    const nets = (groups[group] ??= new Map());
    if (!nets.has(net)) nets.set(net, { source, targets: new Set() });
    nets.get(net)?.targets.add(target);
  };
  for (let at = 0; at < edges.length; at += 2) {
    const net = edges[at];
    let [from, to] = [net, edges[at + 1]];
    while (parent[from] !== parent[to]) {
      if (depth[from] >= depth[to]) {
        connect(parent[from], net, from, EXIT);
        from = parent[from];
      } else {
        connect(parent[to], net, ENTRY, to);
        to = parent[to];
      }
    }
    connect(parent[from], net, from, to);
  }
  return groups;
}

/**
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
  /** @type {number[][]} */
  const members = [[]];
  for (let box = 1; box < parent.length; box++) (members[parent[box]] ??= []).push(box);
  const groupNets = netsByGroup(request);
  /** @type {(ReturnType<typeof layered> & {left: number, top: number, entries: number[][]})[]} */
  const inner = [];
  for (let group = members.length - 1; group >= 0; group--) {
    if (!members[group]) continue;
    const items = members[group].map((box) => boxes[box]);
    const places = new Map(members[group].map((box, at) => [box, at]));
    /** @type {{net: number, item: number}[]} */
    const ports = [];
    /** @type {(box: number, net: number) => number} */
    const itemOf = (box, net) => {
      if (box >= 0) return places.get(box) ?? 0;
      ports.push({ net, item: items.length });
      // Ports weigh a little, so that the main path runs on through them.
      const weight = box === ENTRY ? 1 / (1 + Math.abs(boxes[group].order - boxes[net].order)) : 1;
      const order = box === ENTRY ? -1e12 : 1e12;
      return items.push({ width: 0, height: 0, weight, order, pin: box === ENTRY ? "top" : "bottom" }) - 1;
    };
    /** @type {Net[]} */
    const nets = [...(groupNets[group] ?? [])].map(([id, { source, targets }]) => ({
      id,
      source: itemOf(source, id),
      targets: [...targets].map((target) => itemOf(target, id)),
    }));
    const laid = layered(items, nets);
    const box = boxes[group];
    const hasExit = items.some((item) => item.pin === "bottom");
    // With no port above it, the first box needs room under the title for an overlay's figure.
    const top = group ? HEADER + (items.some((item) => item.pin === "top") ? -10 : 10) : 0;
    box.width = Math.max(box.width, laid.width + (group ? 2 * PADDING : 0));
    box.height = top + laid.height + (hasExit || !group ? 0 : PADDING);
    const left = (box.width - laid.width) / 2;
    /** @type {(pin: string) => [number, number][]} */
    const portsAt = (pin) =>
      ports.filter((p) => items[p.item].pin === pin).map((p) => [p.net, left + laid.positions[p.item].x]);
    [box.inlets, box.outlets] = [new Map(portsAt("top")), new Map(portsAt("bottom"))];
    const entries = ports.map(({ net, item }) => [
      net,
      laid.positions[item].x,
      laid.positions[item].y,
      items[item].pin === "top" ? -top : laid.height,
    ]);
    inner[group] = { ...laid, left, top, entries };
  }

  const rects = new Float64Array(4 * parent.length);
  rects.set([0, 0, boxes[0].width, boxes[0].height]);
  const [segments, labels] = /** @type {number[][]} */ ([[], []]);
  let crossings = 0;
  inner.forEach((laid, group) => {
    const [x, y] = [rects[4 * group] + laid.left, rects[4 * group + 1] + laid.top];
    members[group].forEach((box, at) => {
      rects.set(
        [x + laid.positions[at].x, y + laid.positions[at].y, boxes[box].width, boxes[box].height],
        4 * box,
      );
    });
    for (const s of laid.segments)
      segments.push(s.net, x + s.x1, y + s.y1, x + s.x2, y + s.y2, s.bulge, +s.arrow);
    for (const [net, portX, portY, border] of laid.entries) {
      if (portY !== border)
        segments.push(
          net,
          x + portX,
          y + Math.min(portY, border),
          x + portX,
          y + Math.max(portY, border),
          0,
          0,
        );
    }
    // A label must not reach out of its group, where a neighbour may stand.
    const roomAt = (/** @type {number} */ from) => (group ? laid.width + laid.left - from : Infinity);
    for (const label of laid.labels)
      labels.push(label.net, x + label.x, y + label.y, Math.min(label.room, roomAt(label.x)));
    crossings += laid.crossings;
  });
  return { rects, segments: Float64Array.from(segments), labels: Float64Array.from(labels), crossings };
}
