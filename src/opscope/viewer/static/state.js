// What the user has opened, selected and chosen. Whoever changes it calls `notify`.

import { boxes, pageData } from "./scene.js";

/** @import { Heatmap } from "./overlay.js" */
/** @import { Picture } from "./picture.js" */
/** @import { Direction, Types } from "./scene.js" */

export const state = {
  openGroups: new Set(pageData.scene.open),
  /** By `Tier`. */
  isTierShown: [true, false, false],
  /** @type {Set<number>} */
  selected: new Set(),
  /** The box under the pointer, or -1. */
  hovered: -1,
  /** @type {Direction | null} Which way from the selection the boxes are highlighted. */
  traceDirection: null,
  /** @type {Set<number> | null} The boxes that the trace reaches. */
  traced: null,
  /** @type {Types | null} They arrive after the first picture. */
  types: null,
  /** @type {Heatmap | null} The chosen overlay. */
  heatmap: null,
  /** @type {Picture | null} */
  picture: null,
};

/**
 * @typedef {"selection" | "picture" | "types" | "colours" | "canvas"} Change
 * `colours` is the overlay or the theme. `canvas` is what only needs a repaint, such as the camera.
 */

/** @type {((change: Change) => void)[]} */
const listeners = [];

/**
 * Has a function called after each change.
 * @param {(change: Change) => void} listener
 */
export function subscribe(listener) {
  listeners.push(listener);
}

/**
 * Tells the listeners what has changed.
 * @param {Change} change
 */
export function notify(change) {
  for (const listener of listeners) listener(change);
}

/**
 * Whether a box's tier is shown. The box may still be inside a closed group.
 * @param {number} box
 */
export function isInShownTier(box) {
  return state.isTierShown[boxes.tier[box]];
}

/** The box that was selected first, or -1. */
export function firstSelected() {
  const [box = -1] = state.selected;
  return box;
}
