// The boxes and edges that are visible with the present groups open, and their layout.

import { FONTS, textWidth } from "./canvas/theme.js";
import { layoutNested } from "./layout/nested.js";
import {
  boxCount,
  boxes,
  children,
  isGroup,
  nodeCounts,
  pageData,
  programOrder,
  Tier,
  values,
} from "./scene.js";
import { isInShownTier, state } from "./state.js";

/** @import { Point, Rect } from "./camera.js" */
/** @import { Drawing, Request } from "./layout/nested.js" */

/**
 * @typedef {object} VisibleGraph The layout numbers the visible boxes from 0; those numbers are "slots".
 * @property {number[]} shown The box in each slot.
 * @property {boolean[]} isOpen By slot.
 * @property {Int32Array} slotOf By box: its slot, that of the closed group around it, or -1.
 * @property {number[][]} outputs By slot: the values on the edges that leave it.
 * @property {Request} request
 *
 * @typedef {VisibleGraph & Drawing} Picture
 */

export const TITLE_HEIGHT = 26;
export const LINE_HEIGHT = 14;
/** How far the cards behind a stack's front one stick out below it. */
export const STACK_DEPTH = 8;
/** Both sides together. */
export const TEXT_PADDING = 26;
const CHEVRON_WIDTH = 20;
const BADGE_PADDING = 20;
const MIN_NODE_WIDTH = 104;
const MIN_BOX_WIDTH = 72;
/** Up to this many boxes and edges together are laid out in less time than a worker takes to start. */
const MAX_SIZE_WITHOUT_WORKER = 300;

/** @type {Worker | null} It lays out large pictures, so that the page stays responsive. */
let worker = null;
/** @type {(() => void) | null} While a layout is under way: resolves its promise to null. */
let resolveAsCancelled = null;

/**
 * Lays out what the state says is visible. Resolves to null if it is cancelled, as a newer call does.
 * @returns {Promise<Picture | null>}
 */
export async function layOut() {
  cancelLayout();
  const graph = collectBoxes();
  collectEdges(graph);
  const size = graph.shown.length + graph.request.edges.length / 2;
  if (size <= MAX_SIZE_WITHOUT_WORKER) return { ...graph, ...layoutNested(graph.request) };
  return new Promise((resolve, reject) => {
    worker ??= new Worker(pageData.worker, { type: "module" });
    resolveAsCancelled = () => resolve(null);
    worker.onmessage = (event) => {
      resolveAsCancelled = null;
      resolve({ ...graph, ...event.data });
    };
    worker.onerror = (event) => reject(new Error(`The layout failed: ${event.message}`));
    worker.postMessage(graph.request);
  });
}

/** Stops the layout that is under way, if any. */
export function cancelLayout() {
  if (!resolveAsCancelled) return;
  worker?.terminate();
  worker = null;
  resolveAsCancelled();
  resolveAsCancelled = null;
}

/**
 * The visible boxes, as yet without edges.
 * @returns {VisibleGraph}
 */
function collectBoxes() {
  // Slot 0 is the root's.
  const shown = [0];
  const isOpen = [true];
  const slotOf = new Int32Array(boxCount).fill(-1);
  slotOf[0] = 0;
  /** @type {Request} */
  const request = { parent: [-1], width: [0], height: [0], weight: [0], order: [0], edges: [] };
  for (let box = 1; box < boxCount; box++) {
    const parentSlot = slotOf[boxes.parent[box]];
    if (parentSlot < 0 || !isInShownTier(box)) continue;
    if (!isOpen[parentSlot]) {
      slotOf[box] = parentSlot;
      continue;
    }
    const isOpenGroup = state.openGroups.has(box) && children[box].some(isInShownTier);
    const { width, height } = measureBox(box, isOpenGroup);
    slotOf[box] = shown.length;
    shown.push(box);
    isOpen.push(isOpenGroup);
    request.parent.push(parentSlot);
    request.width.push(width);
    request.height.push(height);
    // The main path should follow the real work, not the arithmetic on shapes and constants.
    request.weight.push(boxes.tier[box] === Tier.MAIN ? Math.max(1, nodeCounts[box]) : 0.01);
    request.order.push(programOrder[box]);
  }
  return { shown, isOpen, slotOf, outputs: shown.map(() => []), request };
}

/**
 * Fills in the graph's `outputs` and its request's `edges`.
 * @param {VisibleGraph} graph
 */
function collectEdges({ shown, slotOf, outputs, request }) {
  const seenValues = new Set();
  const seenEdges = new Set();
  for (let box = 1; box < boxCount; box++) {
    const target = slotOf[box];
    if (target < 0) continue;
    for (const value of boxes.reads[box]) {
      const producer = values.producer[value];
      if (producer < 0) continue;
      const source = slotOf[producer];
      const isInsideClosedGroup = source === target && shown[target] !== box;
      if (source < 0 || isInsideClosedGroup) continue;
      if (!seenValues.has(value)) {
        seenValues.add(value);
        outputs[source].push(value);
      }
      const edgeKey = source * boxCount + target;
      if (!seenEdges.has(edgeKey)) {
        seenEdges.add(edgeKey);
        request.edges.push(source, target);
      }
    }
  }
}

/**
 * The size that a box's text needs. For an open group that is only its title's width.
 * @param {number} box
 * @param {boolean} isOpen
 */
function measureBox(box, isOpen) {
  const badge = badgeOf(box);
  let width = textWidth(boxes.title[box], FONTS.title);
  if (badge) width += textWidth(badge, FONTS.title) + BADGE_PADDING;
  width += isGroup(box) ? TEXT_PADDING + CHEVRON_WIDTH : TEXT_PADDING;
  if (isOpen) return { width, height: 0 };

  const lines = boxes.lines[box];
  width = Math.max(width, boxes.kind[box] === "node" ? MIN_NODE_WIDTH : MIN_BOX_WIDTH);
  for (const line of lines) width = Math.max(width, textWidth(line, FONTS.line) + TEXT_PADDING);
  let height = TITLE_HEIGHT;
  if (lines.length > 0) height += lines.length * LINE_HEIGHT + 2;
  if (isGroup(box)) height += 6;
  if (badge) height += STACK_DEPTH;
  return { width: Math.ceil(width / 2) * 2, height }; // even, so that half of it is a whole number
}

/**
 * The text that says how many blocks a stack has, such as `×12`. Empty for any other box.
 * @param {number} box
 */
export function badgeOf(box) {
  if (boxes.repeats[box] > 1) return `×${boxes.repeats[box]}`;
  return "";
}

/**
 * The label for all that leaves one box: the shape that the values share, scalars aside, or their number.
 * @param {number[]} outputs
 */
export function edgeLabel(outputs) {
  const { types } = state;
  if (!types) return "";
  const shapes = new Set(outputs.map((value) => types.short[types.of[value]]));
  if (shapes.size > 1) shapes.delete("scalar");
  if (shapes.size > 1) return `${outputs.length} tensors`;
  const [shape = ""] = shapes;
  return shape;
}

/**
 * The rectangle of a slot. That of slot 0 is the whole picture.
 * @param {Picture} picture
 * @param {number} slot
 * @returns {Rect}
 */
export function rectOfSlot({ rects }, slot) {
  const offset = 4 * slot;
  return { x: rects[offset], y: rects[offset + 1], width: rects[offset + 2], height: rects[offset + 3] };
}

/**
 * The rectangle of a box, or of the closed group around it.
 * @param {Picture} picture
 * @param {number} box
 */
export function rectOfBox(picture, box) {
  return rectOfSlot(picture, picture.slotOf[box]);
}

/**
 * The innermost box at a point of the picture, or -1.
 * @param {Picture} picture
 * @param {Point} point
 */
export function boxAt({ rects, shown }, { x, y }) {
  for (let slot = shown.length - 1; slot > 0; slot--) {
    const dx = x - rects[4 * slot];
    const dy = y - rects[4 * slot + 1];
    if (dx >= 0 && dy >= 0 && dx <= rects[4 * slot + 2] && dy <= rects[4 * slot + 3]) return shown[slot];
  }
  return -1;
}
