// What the user can do to the picture, whether by pointer, key or button.

import { camera, MARGIN, moveTo, toPicture, transformToFit } from "./camera.js";
import { boxAt, cancelLayout, layOut, rectOfBox, rectOfSlot } from "./picture.js";
import { ancestorsOf, boxes, children, isGroup, pageData, reachableFrom } from "./scene.js";
import { firstSelected, isInShownTier, notify, state } from "./state.js";
import { byId, hideToast, showError, showToast } from "./widgets/dom.js";

/** @import { Transform } from "./camera.js" */
/** @import { Picture } from "./picture.js" */
/** @import { Direction } from "./scene.js" */

const READABLE_SCALE = 0.66;
/** Somewhat smaller is better than a picture with only its last box cut off. */
const BARELY_READABLE_SCALE = 0.58;
/** The least scale at which a box is brought into view. */
const CLOSE_UP_SCALE = 0.9;
const SLOW_LAYOUT_MS = 250;

const root = document.documentElement;
/** What the picture on screen was made from, to go back to if the next one is cancelled. */
let drawnFolding = copyFolding(state);

/**
 * A copy of the part of the state that decides which boxes are visible.
 * @param {{openGroups: Set<number>, isTierShown: boolean[]}} folding
 */
function copyFolding({ openGroups, isTierShown }) {
  return { openGroups: new Set(openGroups), isTierShown: [...isTierShown] };
}

/**
 * Lays the picture out again. Resolves to false if that fails or is cancelled.
 * @param {number} [anchor] The box that stays where it is on screen. By default the selection, or else the
 * box in the middle of the screen.
 */
export async function relayout(anchor) {
  const toastTimer = setTimeout(() => showToast("Laying out… Esc cancels"), SLOW_LAYOUT_MS);
  root.dataset.busy = "true";
  const picture = await layOut().catch(showError);
  clearTimeout(toastTimer);
  if (!picture) return false;
  hideToast();
  const oldPicture = state.picture;
  state.picture = picture;
  drawnFolding = copyFolding(state);
  if (oldPicture) keepInPlace(anchor ?? defaultAnchor(oldPicture), oldPicture, picture);
  notify("picture");
  delete root.dataset.busy;
  return true;
}

/** @param {Picture} picture */
function defaultAnchor(picture) {
  if (state.selected.size > 0) return firstSelected();
  const box = boxAt(picture, toPicture(camera.width / 2, camera.height / 2));
  return Math.max(0, box); // the root, if no box is there
}

/**
 * Moves the camera so that the middle of a box's top edge is on screen where it was in the old picture.
 * If either picture lacks the box, the nearest group around it that both have takes its part.
 * @param {number} box
 * @param {Picture} oldPicture
 * @param {Picture} newPicture
 */
function keepInPlace(box, oldPicture, newPicture) {
  while (box > 0 && (oldPicture.slotOf[box] < 0 || newPicture.slotOf[box] < 0)) box = boxes.parent[box];
  const oldRect = rectOfBox(oldPicture, box);
  const newRect = rectOfBox(newPicture, box);
  const dx = oldRect.x + oldRect.width / 2 - newRect.x - newRect.width / 2;
  const dy = oldRect.y - newRect.y;
  const { x, y, scale } = camera;
  moveTo({ x: x + dx * scale, y: y + dy * scale, scale });
}

/** Stops the layout that is under way, and undoes the change that started it. */
export function cancelRelayout() {
  cancelLayout();
  Object.assign(state, copyFolding(drawnFolding));
  delete root.dataset.busy;
  hideToast();
  notify("picture");
}

/**
 * Opens or closes a group. Any other box is left alone.
 * @param {number} box
 */
export async function toggleGroup(box) {
  if (!isGroup(box)) return;
  if (state.openGroups.has(box)) state.openGroups.delete(box);
  else state.openGroups.add(box);
  const { picture } = state;
  const isTopOffScreen = picture && rectOfBox(picture, box).y * camera.scale + camera.y < 0;
  const isLaidOut = await relayout(box);
  // Closing a group whose top is far off screen would leave the user looking at nothing.
  if (isLaidOut && isTopOffScreen && !state.openGroups.has(box)) bringIntoView(box);
}

/**
 * Shows or hides the boxes of one `Tier`. Those that are hidden leave the selection.
 * @param {number} tier
 */
export function toggleTier(tier) {
  state.isTierShown[tier] = !state.isTierShown[tier];
  select([...state.selected].filter(isInShownTier));
  relayout();
}

/** Opens every group. */
export function expandAll() {
  state.openGroups = new Set(children.keys());
  return relayout();
}

/** Goes back to the groups that were open at first, and shows as much as can be read. */
export async function resetView() {
  state.openGroups = new Set(pageData.scene.open);
  const isLaidOut = await relayout();
  if (!isLaidOut) return;
  fitToWindow();
  if (camera.scale < BARELY_READABLE_SCALE) fitToWindow({ minScale: READABLE_SCALE });
}

/** Shows the whole picture, or its top if it does not fit at `minScale`. */
export function fitToWindow({ minScale = 0, smooth = false } = {}) {
  if (!state.picture) return;
  moveClearOfLegend(transformToFit(rectOfSlot(state.picture, 0), { minScale }), { smooth });
}

/**
 * Like `moveTo`, with the picture out from under the legend as far as there is room on its right.
 * @param {Transform} target
 * @param {{smooth: boolean}} options
 */
export function moveClearOfLegend({ x, y, scale }, { smooth }) {
  if (!state.picture) return;
  const legend = byId("legend");
  if (!legend.hidden && !legend.classList.contains("folded")) {
    const whole = rectOfSlot(state.picture, 0);
    const left = x + whole.x * scale;
    const overlap = legend.offsetLeft + legend.offsetWidth + MARGIN - left;
    const roomOnRight = camera.width - MARGIN - left - whole.width * scale;
    x += Math.max(0, Math.min(overlap, roomOnRight));
  }
  moveTo({ x, y, scale }, { smooth });
}

/**
 * Replaces the selection. A trace goes on from the new one.
 * @param {Iterable<number>} selection
 */
export function select(selection) {
  state.selected = new Set(selection);
  setTrace(state.selected.size > 0 ? state.traceDirection : null);
}

/**
 * Highlights all that is upstream or downstream of the selection.
 * @param {Direction | null} direction null ends the highlighting.
 */
export function setTrace(direction) {
  state.traceDirection = direction;
  state.traced = direction ? reachableFrom(state.selected, direction, isInShownTier) : null;
  notify("selection");
}

/**
 * Opens the groups down to the boxes, selects them, and moves to the first.
 * @param {number[]} selection
 */
export async function reveal(selection, { smooth = true } = {}) {
  for (const box of selection) {
    state.isTierShown[boxes.tier[box]] = true;
    openAncestors(box);
  }
  select(selection);
  const isLaidOut = await relayout(selection[0]);
  if (isLaidOut) bringIntoView(selection[0], { smooth });
}

/**
 * Marks all groups around a box as open. That shows at the next layout.
 * @param {number} box
 */
export function openAncestors(box) {
  for (const group of ancestorsOf(box)) state.openGroups.add(group);
}

/** @param {number} box */
function bringIntoView(box, { smooth = true } = {}) {
  if (!state.picture) return;
  const scale = Math.max(camera.scale, CLOSE_UP_SCALE);
  const target = transformToFit(rectOfBox(state.picture, box), { minScale: scale, maxScale: scale });
  moveClearOfLegend(target, { smooth });
}

/**
 * Moves the selection up or down along an edge, or sideways to a neighbour in about the same row.
 * @param {number} dx -1, 0 or 1.
 * @param {number} dy Likewise. Just one of the two is 0.
 */
export function moveSelection(dx, dy) {
  const { picture } = state;
  if (!picture) return;
  const current = picture.slotOf[firstSelected()];
  const origin = centreOf(picture, current);
  const candidates = dy ? linkedSlots(picture, current, dy) : slotsBeside(picture, origin.x, dx);
  const verticalWeight = dy ? 1 : 4; // so that a sideways step keeps to its row

  /** @param {number} slot */
  const distance = (slot) => {
    const { x, y } = centreOf(picture, slot);
    return Math.hypot(x - origin.x, (y - origin.y) * verticalWeight);
  };
  const [nearest] = candidates.sort((a, b) => distance(a) - distance(b));
  if (nearest === undefined) return;
  select([picture.shown[nearest]]);
  bringIntoView(picture.shown[nearest]);
}

/**
 * The slots that an edge joins to this one: its consumers if `dy` is positive, or else its producers.
 * @param {Picture} picture
 * @param {number} slot
 * @param {number} dy
 */
function linkedSlots(picture, slot, dy) {
  const { edges } = picture.request;
  const linked = [];
  for (let i = 0; i < edges.length; i += 2) {
    const source = edges[i];
    const target = edges[i + 1];
    if (dy > 0 && source === slot) linked.push(target);
    if (dy < 0 && target === slot) linked.push(source);
  }
  return linked;
}

/**
 * The closed boxes' slots to the right of `x` if `dx` is positive, or else to its left.
 * @param {Picture} picture
 * @param {number} x
 * @param {number} dx
 */
function slotsBeside(picture, x, dx) {
  const slots = [...picture.shown.keys()];
  return slots.filter((slot) => !picture.isOpen[slot] && (centreOf(picture, slot).x - x) * dx > 1);
}

/**
 * @param {Picture} picture
 * @param {number} slot
 */
function centreOf(picture, slot) {
  const { x, y, width, height } = rectOfSlot(picture, slot);
  return { x: x + width / 2, y: y + height / 2 };
}
