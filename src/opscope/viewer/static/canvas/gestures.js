// Mouse, trackpad and touch on the canvas.

import { select, toggleGroup, uncover } from "../actions.js";
import { pan, toPicture, zoom } from "../camera.js";
import { boxAt, rectOfBox, rectOfSlot, TITLE_HEIGHT } from "../picture.js";
import { isGroup, nameOf } from "../scene.js";
import { notify, state } from "../state.js";
import { byId } from "../widgets/dom.js";
import { titleAt } from "./frames.js";

/** @import { Point } from "../camera.js" */
/** @import { Picture } from "../picture.js" */

/** A press that moves no more pixels than this is a click. */
const DRAG_THRESHOLD = 4;
// The part of a group's top left corner in which one click opens or closes it.
const CHEVRON_WIDTH = 26;
const CHEVRON_HEIGHT = TITLE_HEIGHT + 4;
/** For a wheel that reports lines and not pixels. */
const PIXELS_PER_LINE = 20;
/** A mouse wheel's steps are far larger than a trackpad's. */
const MAX_ZOOM_DELTA = 25;
const DOUBLE_CLICK_MS = 400;

const canvas = byId("canvas");
/** The rectangle that Shift+drag selects with. */
const marquee = byId("marquee");
/** @type {Map<number, Point>} By id, where each pointer that is down was last. */
const pointers = new Map();
/** @type {{start: Point, isDrag: boolean, isMarquee: boolean} | null} The gesture that is under way. */
let press = null;
let uncoverTimer = 0;
/** @type {{box: number, at: Point, time: number, hasToggled: boolean} | null} The last click, if on a group. */
let groupClick = null;
let isSecondClick = false;

/** Makes the canvas respond to pointers and the wheel. */
export function setUpGestures() {
  canvas.onpointerdown = onPointerDown;
  canvas.onpointermove = onPointerMove;
  canvas.onpointerup = onPointerEnd;
  canvas.onpointercancel = onPointerEnd;
  // The first click of a double one may put the panel or the minimap under the second.
  document.addEventListener("pointerdown", catchSecondClick, { capture: true });
  for (const type of ["pointerdown", "mousedown", "click"]) {
    document.addEventListener(type, swallowSecondClick, { capture: true });
  }
  canvas.addEventListener("wheel", onWheel, { passive: false });
}

/** @param {PointerEvent} event */
function onPointerDown(event) {
  canvas.setPointerCapture(event.pointerId);
  clearTimeout(uncoverTimer);
  const start = { x: event.offsetX, y: event.offsetY };
  pointers.set(event.pointerId, start);
  press = { start, isDrag: pointers.size > 1, isMarquee: event.shiftKey };
}

/** @param {PointerEvent} event */
function onPointerMove(event) {
  const previous = pointers.get(event.pointerId);
  if (!previous || !press) {
    hover(event);
    return;
  }
  const current = { x: event.offsetX, y: event.offsetY };
  if (distance(current, press.start) > DRAG_THRESHOLD) press.isDrag = true;
  if (!press.isDrag) return;
  pointers.set(event.pointerId, current);
  const otherFinger = [...pointers.values()].find((pointer) => pointer !== current);
  if (otherFinger) {
    const factor = distance(current, otherFinger) / (distance(previous, otherFinger) || 1);
    zoom(factor, otherFinger);
  } else if (press.isMarquee) {
    showMarquee(press.start, current);
  } else {
    pan(current.x - previous.x, current.y - previous.y);
  }
}

/** @param {PointerEvent} event */
function onPointerEnd(event) {
  pointers.delete(event.pointerId);
  marquee.style.cssText = "";
  const { picture } = state;
  if (!press || !picture || event.type === "pointercancel") return;
  if (press.isDrag && press.isMarquee) {
    const start = toPicture(press.start.x, press.start.y);
    const end = toPicture(event.offsetX, event.offsetY);
    select([...state.selected, ...closedBoxesBetween(picture, start, end)]);
  } else if (!press.isDrag && event.button === 0) {
    click(event);
  }
  if (pointers.size === 0) press = null;
}

/**
 * Toggles a group if this press makes a double click of the last one.
 * @param {PointerEvent} event
 */
function catchSecondClick(event) {
  const first = groupClick;
  groupClick = null;
  isSecondClick = false;
  if (!first || event.timeStamp - first.time > DOUBLE_CLICK_MS) return;
  if (distance(first.at, { x: event.clientX, y: event.clientY }) > DRAG_THRESHOLD) return;
  isSecondClick = true;
  clearTimeout(uncoverTimer);
  if (!first.hasToggled) toggleGroup(first.box);
}

/** @param {Event} event */
function swallowSecondClick(event) {
  if (!isSecondClick) return;
  if (event.type === "click") isSecondClick = false;
  if (event.type !== "pointerdown") event.preventDefault();
  event.stopPropagation();
}

/** @param {WheelEvent} event */
function onWheel(event) {
  event.preventDefault();
  const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : PIXELS_PER_LINE;
  const dx = event.deltaX * unit;
  const dy = event.deltaY * unit;
  // A trackpad's pinch arrives as a wheel event with Ctrl down.
  if (event.ctrlKey || event.metaKey) {
    const delta = Math.max(-MAX_ZOOM_DELTA, Math.min(MAX_ZOOM_DELTA, dy));
    zoom(Math.exp(-delta / 100), { x: event.offsetX, y: event.offsetY });
  } else if (event.shiftKey && !dx) {
    pan(-dy, 0);
  } else {
    pan(-dx, -dy);
  }
}

/**
 * Sets the cursor, the tooltip and the highlight for the box under a pointer that is not down.
 * @param {MouseEvent} event
 */
function hover(event) {
  const box = boxUnder(event);
  const isOnClosedBox = box >= 0 && !state.openGroups.has(box);
  canvas.style.cursor = isOnClosedBox || isOnChevron(event, box) ? "pointer" : "";
  if (box === state.hovered) return;
  state.hovered = box;
  canvas.title = isOnClosedBox ? nameOf(box) : "";
  notify("canvas");
}

/**
 * Toggles a group at its chevron, or else selects. With Shift, Ctrl or Meta it adds or removes one box.
 * @param {MouseEvent} event
 */
function click(event) {
  const box = boxUnder(event);
  const hasModifier = event.shiftKey || event.metaKey || event.ctrlKey;
  const hasToggled = isOnChevron(event, box);
  if (isGroup(box) && !hasModifier) {
    groupClick = { box, at: { x: event.clientX, y: event.clientY }, time: event.timeStamp, hasToggled };
  }
  if (hasToggled) {
    toggleGroup(box);
    return;
  }
  if (box < 0) select([]);
  else if (!hasModifier) select([box]);
  else if (state.selected.has(box)) select([...state.selected].filter((other) => other !== box));
  else select([...state.selected, box]);
  // Not at once, as a double click is to open the group where it is.
  if (box >= 0) uncoverTimer = setTimeout(() => uncover(box), isGroup(box) ? DOUBLE_CLICK_MS : 0);
}

/**
 * Shows the marquee between two corners on the screen.
 * @param {Point} a
 * @param {Point} b
 */
function showMarquee(a, b) {
  Object.assign(marquee.style, {
    display: "block",
    left: `${Math.min(a.x, b.x)}px`,
    top: `${Math.min(a.y, b.y)}px`,
    width: `${Math.abs(a.x - b.x)}px`,
    height: `${Math.abs(a.y - b.y)}px`,
  });
}

/**
 * The closed boxes that touch the rectangle between two corners in the picture.
 * @param {Picture} picture
 * @param {Point} a
 * @param {Point} b
 */
function closedBoxesBetween(picture, a, b) {
  return picture.shown.filter((_, slot) => {
    if (picture.isOpen[slot]) return false;
    const { x, y, width, height } = rectOfSlot(picture, slot);
    const overlapsInX = x < Math.max(a.x, b.x) && x + width > Math.min(a.x, b.x);
    const overlapsInY = y < Math.max(a.y, b.y) && y + height > Math.min(a.y, b.y);
    return overlapsInX && overlapsInY;
  });
}

/**
 * The innermost box under the pointer, or -1.
 * @param {MouseEvent} event
 */
function boxUnder(event) {
  if (!state.picture) return -1;
  const title = titleAt(event.offsetX, event.offsetY);
  if (title) return title.box;
  return boxAt(state.picture, toPicture(event.offsetX, event.offsetY));
}

/**
 * @param {MouseEvent} event
 * @param {number} box The one under the pointer, or -1.
 */
function isOnChevron(event, box) {
  if (!state.picture || !isGroup(box)) return false;
  if (titleAt(event.offsetX, event.offsetY)?.isOnChevron) return true;
  const { x, y } = toPicture(event.offsetX, event.offsetY);
  const rect = rectOfBox(state.picture, box);
  return x - rect.x < CHEVRON_WIDTH && y - rect.y < CHEVRON_HEIGHT;
}

/**
 * @param {Point} a
 * @param {Point} b
 */
function distance(a, b) {
  return Math.hypot(a.x - b.x, a.y - b.y);
}
