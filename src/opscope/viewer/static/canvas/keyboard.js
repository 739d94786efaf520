// The keyboard shortcuts. The help in index.html lists them for the user.

import {
  cancelRelayout,
  expandAll,
  fitToWindow,
  resetView,
  select,
  setTrace,
  toggleGroup,
} from "../actions.js";
import { camera, pan, zoom } from "../camera.js";
import { firstSelected, state } from "../state.js";
import { moveSelection } from "../walking.js";
import { byId } from "../widgets/dom.js";

/** @import { Direction } from "../scene.js" */

const ARROW_PIXELS = 90;
/** The share of the canvas's height that Page Up and Page Down move by. */
const PAGE_SHARE = 0.8;
const ZOOM_FACTOR = 1.4;

/** @type {Record<string, () => unknown>} */
const SHORTCUTS = {
  ArrowUp: () => onArrow(0, -1),
  ArrowDown: () => onArrow(0, 1),
  ArrowLeft: () => onArrow(-1, 0),
  ArrowRight: () => onArrow(1, 0),
  PageUp: () => pan(0, camera.height * PAGE_SHARE),
  PageDown: () => pan(0, -camera.height * PAGE_SHARE),
  "+": () => zoom(ZOOM_FACTOR, { smooth: true }),
  "=": () => zoom(ZOOM_FACTOR, { smooth: true }),
  "-": () => zoom(1 / ZOOM_FACTOR, { smooth: true }),
  f: () => fitToWindow({ smooth: true }),
  e: expandAll,
  r: resetView,
  u: () => toggleTrace("upstream"),
  d: () => toggleTrace("downstream"),
  Enter: () => toggleGroup(firstSelected()),
  Escape: onEscape,
  "/": focusSearch,
  "?": () => byId("help").togglePopover(),
};

/** Makes the whole page respond to the shortcuts. */
export function setUpKeyboard() {
  document.addEventListener("keydown", (event) => {
    const action = actionFor(event);
    if (!action) return;
    event.preventDefault();
    action();
  });
}

/**
 * What a key does, or null if it is left to the browser or to the control that has the focus.
 * @param {KeyboardEvent} event
 */
function actionFor(event) {
  const hasCommandKey = event.ctrlKey || event.metaKey;
  if (hasCommandKey && event.key === "f") return focusSearch; // the browser's own cannot read a canvas
  if (hasCommandKey || event.altKey) return null;
  const target = /** @type {HTMLElement} */ (event.target);
  if (target.matches("input, select")) return null;
  if (target.matches("button, a") && event.key === "Enter") return null;
  if (event.key === "Escape" && document.querySelector(":popover-open")) return null; // the browser closes it
  return SHORTCUTS[event.key] ?? null;
}

/**
 * Moves the selection, or the camera if nothing is selected.
 * @param {number} dx
 * @param {number} dy
 */
function onArrow(dx, dy) {
  if (state.selected.size > 0) moveSelection(dx, dy);
  else pan(-ARROW_PIXELS * dx, -ARROW_PIXELS * dy);
}

function onEscape() {
  if (document.documentElement.dataset.busy) cancelRelayout();
  else select([]);
}

/** @param {Direction} direction */
function toggleTrace(direction) {
  if (state.traceDirection === direction || state.selected.size === 0) setTrace(null);
  else setTrace(direction);
}

function focusSearch() {
  const field = /** @type {HTMLInputElement} */ (byId("search"));
  field.focus();
  field.select();
}
