// The boxes and edges that are visible with the present groups open, laid out in a worker.

import { boxes, children, count, given, size, start, values } from "./scene.js";
import { isDrawn, state } from "./state.js";
import { FONTS, textWidth } from "./canvas/theme.js";

/** @import { Drawing, Request } from "./layout/nested.js" */

/**
 * @typedef {object} Visible The drawing numbers its boxes from 0; those numbers are "slots".
 * @property {number[]} shown The box in each slot.
 * @property {boolean[]} isOpen By slot.
 * @property {Int32Array} slotOf By box: its slot, that of the closed group around it, or -1.
 * @property {number[][]} carries By slot: the values that leave it.
 * @property {Request} request
 *
 * @typedef {Visible & Drawing} Picture
 */

export const TITLE_HEIGHT = 26;
export const LINE_HEIGHT = 14;
export const STACK_DEPTH = 8;

/** @param {number} box */
export const badgeOf = (box) => (boxes.repeats[box] > 1 ? `×${boxes.repeats[box]}` : "");

/**
 * @param {number} box
 * @param {boolean} isOpen
 */
function measure(box, isOpen) {
  const isGroup = children[box].length > 0;
  const badge = badgeOf(box) ? textWidth(badgeOf(box), FONTS.title) + 20 : 0;
  const title = textWidth(boxes.title[box], FONTS.title) + badge + (isGroup ? 46 : 26);
  if (isOpen) return [title, 0];
  const lines = boxes.lines[box];
  const width = Math.max(
    boxes.kind[box] === "node" ? 104 : 72,
    title,
    ...lines.map((line) => textWidth(line, FONTS.line) + 26),
  );
  const height = TITLE_HEIGHT + (lines.length ? lines.length * LINE_HEIGHT + 2 : 0) + (isGroup ? 6 : 0);
  return [Math.ceil(width / 2) * 2, height + (badge ? STACK_DEPTH : 0)];
}

/** @returns {Visible} */
function collect() {
  const [shown, isOpen] = [[0], [true]];
  const slotOf = new Int32Array(count).fill(-1);
  slotOf[0] = 0;
  /** @type {Request} */
  const request = { parent: [-1], width: [0], height: [0], weight: [0], order: [0], edges: [] };
  for (let box = 1; box < count; box++) {
    const around = slotOf[boxes.parent[box]];
    if (around < 0 || !isDrawn(box)) continue;
    slotOf[box] = isOpen[around] ? shown.length : around;
    if (!isOpen[around]) continue;
    const opened = state.open.has(box) && children[box].some(isDrawn);
    const [width, height] = measure(box, opened);
    shown.push(box);
    isOpen.push(opened);
    request.parent.push(around);
    request.width.push(width);
    request.height.push(height);
    request.weight.push(boxes.tier[box] ? 0.01 : size[box] || 1);
    request.order.push(start[box]);
  }
  const carries = shown.map(() => /** @type {number[]} */ ([]));
  const [seen, carried] = [new Set(), new Set()];
  for (let box = 1; box < count; box++) {
    const target = slotOf[box];
    for (const value of target < 0 ? [] : boxes.reads[box]) {
      const source = slotOf[values.producer[value]] ?? -1;
      if (source < 0 || (source === target && shown[target] !== box)) continue;
      if (!carried.has(value)) carries[source].push(value);
      if (!seen.has(source * count + target)) request.edges.push(source, target);
      carried.add(value);
      seen.add(source * count + target);
    }
  }
  return { shown, isOpen, slotOf, carries, request };
}

/**
 * For all that leaves one box: the shape that they share, scalars aside, or else their number.
 * @param {number[]} carried
 */
export function flowLabel(carried) {
  const { types } = state;
  const shapes = new Set(carried.map((value) => types?.short[types.of[value]] ?? ""));
  if (shapes.size > 1) shapes.delete("scalar");
  return shapes.size > 1 ? `${carried.length} tensors` : ([...shapes][0] ?? "");
}

let worker = new Worker(given.worker, { type: "module" });
/** @type {(() => void) | null} */
let abandon = null;

/** Stops the layout that is under way, if any. */
export function cancelLayout() {
  if (!abandon) return;
  worker.terminate();
  worker = new Worker(given.worker, { type: "module" });
  abandon();
  abandon = null;
}

/**
 * Resolves to null if it is cancelled, as a newer request does.
 * @returns {Promise<Picture | null>}
 */
export function layOut() {
  cancelLayout();
  const visible = collect();
  return new Promise((resolve, reject) => {
    abandon = () => resolve(null);
    worker.onmessage = (event) => {
      abandon = null;
      resolve({ ...visible, ...event.data });
    };
    worker.onerror = (event) => reject(new Error(`The layout failed: ${event.message}`));
    worker.postMessage(visible.request);
  });
}

/**
 * @param {Picture} picture
 * @param {number} slot
 */
export function rectOf({ rects }, slot) {
  return {
    x: rects[4 * slot],
    y: rects[4 * slot + 1],
    width: rects[4 * slot + 2],
    height: rects[4 * slot + 3],
  };
}

/**
 * The innermost box at a point, or -1.
 * @param {Picture} picture
 * @param {number} x
 * @param {number} y
 */
export function boxAt({ rects, shown }, x, y) {
  for (let slot = shown.length - 1; slot > 0; slot--) {
    const [dx, dy] = [x - rects[4 * slot], y - rects[4 * slot + 1]];
    if (dx >= 0 && dy >= 0 && dx <= rects[4 * slot + 2] && dy <= rects[4 * slot + 3]) return shown[slot];
  }
  return -1;
}
