// What the user can do to the picture, whether by pointer, key or button.

import { camera, MARGIN, moveTo, toPicture, transformToFit } from "./camera.js";
import { cancelLayout, layOut, rectOfBox, rectOfSlot } from "./picture.js";
import { ancestorsOf, boxes, children, isGroup, pageData, reachableFrom, Tier } from "./scene.js";
import { firstSelected, isInShownTier, notify, state } from "./state.js";
import { byId, hideToast, showError, showToast } from "./widgets/dom.js";

/** @import { Rect } from "./camera.js" */
/** @import { Picture } from "./picture.js" */
/** @import { Direction } from "./scene.js" */

const READABLE_SCALE = 0.66;
/** A canvas of this height shows the first screen at its full size, at which no text is under 11 px. */
const FULL_SIZE_HEIGHT = 820;
/** The least scale at which a box is brought into view. */
const CLOSE_UP_SCALE = 1;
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
 * @param {number} [anchor] The box that stays where it is on screen. By default `defaultAnchor`.
 */
export async function relayout(anchor) {
  const picture = await layOutWithNotice();
  if (!picture) return false;
  showPicture(picture, anchor);
  return true;
}

/** Lays out what the state says is visible, and tells the user if that is slow or fails. */
async function layOutWithNotice() {
  const toastTimer = setTimeout(() => showToast("Laying out… Esc cancels"), SLOW_LAYOUT_MS);
  root.dataset.busy = "true";
  const picture = await layOut().catch(showError);
  clearTimeout(toastTimer);
  return picture;
}

/**
 * Replaces the picture on screen.
 * @param {Picture} picture
 * @param {number} [anchor] As for `relayout`.
 */
function showPicture(picture, anchor) {
  hideToast();
  const oldPicture = state.picture;
  state.picture = picture;
  drawnFolding = copyFolding(state);
  if (oldPicture) keepInPlace(anchor ?? defaultAnchor(oldPicture), oldPicture, picture);
  else fitToWindow();
  delete root.dataset.busy;
  notify("picture");
}

/**
 * The selection if it is on screen, or else the closed box that is nearest to the middle.
 * @param {Picture} picture
 */
function defaultAnchor(picture) {
  const selected = firstSelected();
  if (picture.slotOf[selected] >= 0 && isOnScreen(rectOfBox(picture, selected))) return selected;
  const middle = toPicture(camera.width / 2, camera.height / 2);
  let [nearest, leastDistance] = [0, Infinity];
  picture.shown.forEach((box, slot) => {
    if (picture.isOpen[slot] || boxes.tier[box] !== Tier.MAIN) return;
    const { x, y, width, height } = rectOfSlot(picture, slot);
    const distance = Math.hypot(x + width / 2 - middle.x, y + height / 2 - middle.y);
    if (distance < leastDistance) [nearest, leastDistance] = [box, distance];
  });
  return nearest;
}

/**
 * Whether the middle of a rectangle's top edge is in sight.
 * @param {Rect} rect
 */
function isOnScreen({ x, y, width }) {
  const [left, top] = [(x + width / 2) * camera.scale + camera.x, y * camera.scale + camera.y];
  return left >= 0 && left <= camera.width && top >= 0 && top <= camera.height;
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
  if (!state.picture) {
    resetView(); // there is nothing else to go back to
    return;
  }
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
  const isLaidOut = await relayout(box);
  // Closing a group whose top is far off screen would leave the user looking at nothing.
  if (!isLaidOut || !state.picture || state.openGroups.has(box)) return;
  if (!isOnScreen(rectOfBox(state.picture, box))) bringIntoView(box);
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

/**
 * Goes back to the first screen: as many of its groups as fit at a size that can be read.
 * Resolves to false if that fails or is cancelled.
 */
export async function resetView() {
  state.isTierShown = state.isTierShown.map((_, tier) => tier === Tier.MAIN);
  select([]);
  const open = [...pageData.scene.open];
  const goal = Math.min(1, Math.max(READABLE_SCALE, camera.height / FULL_SIZE_HEIGHT));
  /** @type {(picture: Picture) => boolean} */
  const fits = (picture) => transformToFit(rectOfSlot(picture, 0), { minScale: 0 }).scale >= goal;
  state.openGroups = new Set(open);
  let picture = await layOutWithNotice();
  while (picture && pageData.fitsScreen && open.length > 1 && !fits(picture)) {
    open.pop();
    state.openGroups = new Set(open);
    picture = await layOutWithNotice();
  }
  if (!picture) return false;
  showPicture(picture);
  fitToWindow();
  if (camera.scale < READABLE_SCALE) showTop(picture, goal);
  return true;
}

/**
 * Shows the start of a picture that does not fit.
 * @param {Picture} picture
 * @param {number} scale
 */
function showTop(picture, scale) {
  const whole = rectOfSlot(picture, 0);
  const topSlot = [...picture.shown.keys()].find((slot) => slot > 0 && picture.rects[4 * slot + 1] <= MARGIN);
  const { x, width } = whole.width * scale > camera.width ? rectOfSlot(picture, topSlot ?? 0) : whole;
  moveTo(transformToFit({ ...whole, x, width }, { minScale: scale, maxScale: scale }));
}

/** Shows the whole picture. */
export function fitToWindow({ smooth = false } = {}) {
  if (state.picture) moveTo(transformToFit(rectOfSlot(state.picture, 0), { minScale: 0 }), { smooth });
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
 * Opens the groups down to the boxes, selects them, and moves to the first. Resolves as `relayout` does.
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
  return isLaidOut;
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
  moveTo(target, { smooth });
}

/**
 * Moves the picture sideways as far as it takes to have a box in sight, as the panel or the minimap may cover it.
 * @param {number} box
 */
export function uncover(box) {
  const { picture } = state;
  if (!picture || picture.isOpen[picture.slotOf[box]]) return;
  const { x, y, width, height } = rectOfBox(picture, box);
  const minimap = byId("minimap");
  const isBesideMinimap = !minimap.hidden && (y + height) * camera.scale + camera.y > minimap.offsetTop;
  const right = isBesideMinimap ? minimap.offsetLeft : camera.width;
  const overhang = (x + width) * camera.scale + camera.x + MARGIN - right;
  const room = x * camera.scale + camera.x - MARGIN;
  const shift = Math.min(overhang, room);
  if (shift > 0) moveTo({ x: camera.x - shift, y: camera.y, scale: camera.scale }, { smooth: true });
}
