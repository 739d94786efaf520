// What the user has opened, selected and chosen. Whoever changes it calls `changed`.

import { boxes, given } from "./scene.js";

/** @import { Types } from "./scene.js" */
/** @import { Measure } from "./overlay.js" */
/** @import { Picture } from "./picture.js" */

export const state = {
  open: new Set(given.scene.open),
  /** Whether each tier of boxes is drawn. */
  tiers: [true, false, false],
  /** @type {Set<number>} */
  selected: new Set(),
  hovered: -1,
  /** @type {"upstream" | "downstream" | null} */
  trace: null,
  /** @type {Set<number> | null} The boxes that the trace reaches. */
  traced: null,
  /** @type {Types | null} */
  types: null,
  /** @type {Measure | null} */
  measure: null,
  /** @type {Picture | null} */
  picture: null,
};

/** @typedef {"selection" | "picture" | "types" | "measure" | "look"} Change */

/** @type {((change: Change) => void)[]} */
export const listeners = [];

/** @param {Change} change */
export function changed(change) {
  for (const listener of listeners) listener(change);
}

/** @param {number} box */
export const isDrawn = (box) => state.tiers[boxes.tier[box]];
