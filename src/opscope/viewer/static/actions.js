// What the user can do to the picture, by whichever means.

import { camera, framing, MARGIN, moveTo, toPicture } from "./camera.js";
import { complain, element, tell } from "./widgets/dom.js";
import { boxAt, cancelLayout, layOut, rectOf } from "./picture.js";
import { boxes, children, given, reach } from "./scene.js";
import { changed, isDrawn, state } from "./state.js";

const READABLE = 0.66;
/** Somewhat smaller is better than a picture with only its last box cut off. */
const BARELY_READABLE = 0.58;
/** What the picture on screen was made from, to go back to if the next one is cancelled. */
let settled = { open: new Set(state.open), tiers: [...state.tiers] };

/**
 * Lays the picture out again. The middle of the anchor's top edge stays where it is on screen.
 * @param {number} [anchor] By default the selection, or else the box in the middle of the screen.
 */
export async function refresh(anchor) {
  const slow = setTimeout(() => tell("Laying out… Esc cancels"), 250);
  const root = document.documentElement;
  root.dataset.busy = "true";
  const picture = await layOut().catch(complain);
  clearTimeout(slow);
  if (!picture) return false;
  tell("");
  const before = state.picture;
  state.picture = picture;
  settled = { open: new Set(state.open), tiers: [...state.tiers] };
  if (before) {
    anchor ??= [...state.selected][0] ?? boxAt(before, ...toPicture(camera.width / 2, camera.height / 2));
    while (anchor > 0 && (before.slotOf[anchor] < 0 || picture.slotOf[anchor] < 0))
      anchor = boxes.parent[anchor];
    const [was, now] = [before, picture].map((each) => rectOf(each, each.slotOf[Math.max(0, anchor ?? 0)]));
    const shift = was.x + was.width / 2 - now.x - now.width / 2;
    moveTo(camera.x + shift * camera.scale, camera.y + (was.y - now.y) * camera.scale, camera.scale);
  }
  changed("picture");
  delete root.dataset.busy;
  return true;
}

export function cancel() {
  cancelLayout();
  Object.assign(state, { open: new Set(settled.open), tiers: [...settled.tiers] });
  delete document.documentElement.dataset.busy;
  tell("");
  changed("picture");
}

/** @param {number} box */
export async function toggle(box) {
  if (!children[box]?.length) return;
  if (!state.open.delete(box)) state.open.add(box);
  const { picture } = state;
  // Closing a group whose top is far off screen would leave the user looking at nothing.
  const lost = picture && rectOf(picture, picture.slotOf[box]).y * camera.scale + camera.y < 0;
  if ((await refresh(box)) && lost && !state.open.has(box)) bringIntoView(box);
}

export function expandAll() {
  state.open = new Set(children.keys());
  return refresh();
}

export async function resetView() {
  state.open = new Set(given.scene.open);
  if (!(await refresh())) return;
  fit();
  if (camera.scale < BARELY_READABLE) fit(READABLE);
}

export function fit(least = 0, smooth = false) {
  if (state.picture) lookPastLegend(framing(rectOf(state.picture, 0), { least }), smooth);
}

/**
 * Moves the camera there, with the picture out from under the legend as far as there is room on its right.
 * @param {{x: number, y: number, scale: number}} place
 */
export function lookPastLegend({ x, y, scale }, smooth = false) {
  if (!state.picture) return;
  const card = element("legend");
  const covered = card.hidden || card.classList.contains("folded") ? 0 : card.offsetLeft + card.offsetWidth;
  const whole = rectOf(state.picture, 0);
  const left = x + whole.x * scale;
  const room = camera.width - MARGIN - left - whole.width * scale;
  moveTo(x + (covered && Math.max(0, Math.min(covered + MARGIN - left, room))), y, scale, smooth);
}

/** @param {Iterable<number>} chosen */
export function select(chosen) {
  state.selected = new Set(chosen);
  trace(state.selected.size ? state.trace : null);
}

/** @param {"upstream" | "downstream" | null} direction */
export function trace(direction) {
  state.trace = direction;
  state.traced = direction && reach(state.selected, direction, isDrawn);
  changed("selection");
}

/**
 * Opens the groups down to the boxes, selects them, and moves to the first.
 * @param {number[]} chosen
 */
export async function reveal(chosen, smooth = true) {
  for (const box of chosen) {
    state.tiers[boxes.tier[box]] = true;
    for (let group = boxes.parent[box]; group > 0; group = boxes.parent[group]) state.open.add(group);
  }
  select(chosen);
  if (await refresh(chosen[0])) bringIntoView(chosen[0], smooth);
}

/** @param {number} box */
function bringIntoView(box, smooth = true) {
  const { picture } = state;
  const scale = Math.max(camera.scale, 0.9);
  if (picture)
    lookPastLegend(framing(rectOf(picture, picture.slotOf[box]), { least: scale, most: scale }), smooth);
}

/**
 * Moves the selection along an edge, or to a neighbour in the same row.
 * @param {number} dx
 * @param {number} dy
 */
export function step(dx, dy) {
  const { picture } = state;
  if (!picture) return;
  const from = picture.slotOf[[...state.selected][0]];
  const { edges } = picture.request;
  const centre = (/** @type {number} */ slot) => {
    const { x, y, width, height } = rectOf(picture, slot);
    return { x: x + width / 2, y: y + height / 2 };
  };
  const linked = edges.filter((_, at) => at % 2 === +(dy > 0) && edges[at ^ 1] === from);
  const here = centre(from);
  const beside = (/** @type {number} */ slot) => !picture.isOpen[slot] && (centre(slot).x - here.x) * dx > 1;
  const distance = (/** @type {number} */ slot) =>
    Math.hypot(centre(slot).x - here.x, (centre(slot).y - here.y) * (dx ? 4 : 1));
  const [next] = (dy ? linked : [...picture.shown.keys()].filter(beside)).sort(
    (a, b) => distance(a) - distance(b),
  );
  if (next === undefined) return;
  select([picture.shown[next]]);
  bringIntoView(picture.shown[next]);
}
