// Mouse, trackpad, touch and keys on the canvas.

import { cancel, expandAll, fit, resetView, select, step, toggle, trace } from "../actions.js";
import { camera, pan, toPicture, zoom } from "../camera.js";
import { element } from "../widgets/dom.js";
import { boxAt, rectOf, TITLE_HEIGHT } from "../picture.js";
import { children, nameOf } from "../scene.js";
import { changed, state } from "../state.js";

const canvas = element("canvas");
/** @type {Map<number, {x: number, y: number}>} */
const pointers = new Map();
/** @type {{x: number, y: number, dragged: boolean, marquee: boolean} | null} */
let press = null;

/** @param {MouseEvent} event */
const pointed = (event) =>
  state.picture ? boxAt(state.picture, ...toPicture(event.offsetX, event.offsetY)) : -1;

/** @type {(event: MouseEvent, box: number) => boolean} */
function isOnChevron(event, box) {
  if (!state.picture || !children[box]?.length) return false;
  const [[x, y], rect] = [
    toPicture(event.offsetX, event.offsetY),
    rectOf(state.picture, state.picture.slotOf[box]),
  ];
  return x - rect.x < 26 && y - rect.y < TITLE_HEIGHT + 4;
}

canvas.onpointerdown = (/** @type {PointerEvent} */ event) => {
  canvas.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, { x: event.offsetX, y: event.offsetY });
  press = { x: event.offsetX, y: event.offsetY, dragged: pointers.size > 1, marquee: event.shiftKey };
};

canvas.onpointermove = (/** @type {PointerEvent} */ event) => {
  const [last, now] = [pointers.get(event.pointerId), { x: event.offsetX, y: event.offsetY }];
  if (!last || !press) {
    const box = pointed(event);
    canvas.style.cursor = box < 0 || (state.open.has(box) && !isOnChevron(event, box)) ? "" : "pointer";
    if (box === state.hovered) return;
    state.hovered = box;
    canvas.title = box < 0 || state.open.has(box) ? "" : nameOf(box);
    return changed("look");
  }
  press.dragged ||= Math.hypot(now.x - press.x, now.y - press.y) > 4;
  if (!press.dragged) return;
  pointers.set(event.pointerId, now);
  const other = [...pointers.values()].find((pointer) => pointer !== now);
  if (other) {
    zoom(
      Math.hypot(now.x - other.x, now.y - other.y) / (Math.hypot(last.x - other.x, last.y - other.y) || 1),
      other.x,
      other.y,
    );
  } else if (press.marquee) {
    const [left, top] = [Math.min(now.x, press.x), Math.min(now.y, press.y)];
    element("marquee").style.cssText =
      `display:block;left:${left}px;top:${top}px;width:${Math.abs(now.x - press.x)}px;height:${Math.abs(now.y - press.y)}px`;
  } else {
    pan(now.x - last.x, now.y - last.y);
  }
};

canvas.onpointerup = canvas.onpointercancel = (/** @type {PointerEvent} */ event) => {
  pointers.delete(event.pointerId);
  element("marquee").style.cssText = "";
  const { picture } = state;
  if (!press || !picture || event.type === "pointercancel") return;
  if (press.dragged && press.marquee) {
    const [[x1, y1], [x2, y2]] = [toPicture(press.x, press.y), toPicture(event.offsetX, event.offsetY)];
    const touched = picture.shown.filter((_, slot) => {
      const { x, y, width, height } = rectOf(picture, slot);
      const across = x < Math.max(x1, x2) && x + width > Math.min(x1, x2);
      return !picture.isOpen[slot] && across && y < Math.max(y1, y2) && y + height > Math.min(y1, y2);
    });
    select([...state.selected, ...touched]);
  } else if (!press.dragged && event.button === 0) {
    const box = pointed(event);
    const others = [...state.selected].filter((each) => each !== box);
    if (isOnChevron(event, box)) toggle(box);
    else if (box < 0) select([]);
    else if (event.shiftKey || event.metaKey || event.ctrlKey)
      select(state.selected.has(box) ? others : [...others, box]);
    else select([box]);
  }
  if (!pointers.size) press = null;
};

canvas.ondblclick = (/** @type {MouseEvent} */ event) =>
  isOnChevron(event, pointed(event)) || toggle(pointed(event));

// A trackpad's pinch arrives as a wheel event with Ctrl held.
canvas.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const [dx, dy] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 20 : 1));
    if (event.ctrlKey || event.metaKey)
      zoom(Math.exp(-Math.max(-25, Math.min(25, dy)) / 100), event.offsetX, event.offsetY);
    else if (event.shiftKey && !dx) pan(-dy, 0);
    else pan(-dx, -dy);
  },
  { passive: false },
);

/** @type {(dx: number, dy: number) => () => void} */
const arrow = (dx, dy) => () => (state.selected.size ? step(dx, dy) : pan(-90 * dx, -90 * dy));
/** @type {(factor: number) => () => void} */
const zoomBy = (factor) => () => zoom(factor, undefined, undefined, true);
/** @type {(direction: "upstream" | "downstream") => () => void} */
const traceKey = (direction) => () =>
  trace(state.trace === direction || !state.selected.size ? null : direction);

/** @type {Record<string, () => unknown>} */
const KEYS = {
  ArrowUp: arrow(0, -1),
  ArrowDown: arrow(0, 1),
  ArrowLeft: arrow(-1, 0),
  ArrowRight: arrow(1, 0),
  PageUp: () => pan(0, camera.height * 0.8),
  PageDown: () => pan(0, -camera.height * 0.8),
  "+": zoomBy(1.4),
  "=": zoomBy(1.4),
  "-": zoomBy(1 / 1.4),
  f: () => fit(0, true),
  e: expandAll,
  r: resetView,
  u: traceKey("upstream"),
  d: traceKey("downstream"),
  Enter: () => toggle([...state.selected][0]),
  Escape: () => (document.documentElement.dataset.busy ? cancel() : select([])),
  "/": () => element("search").focus(),
  "?": () => element("help").togglePopover(),
};

document.addEventListener("keydown", (event) => {
  const isFind = (event.ctrlKey || event.metaKey) && event.key === "f";
  const target = /** @type {HTMLElement} */ (event.target);
  const isTyping = target.matches("input, select") || (target.matches("button") && event.key === "Enter");
  const action = isFind
    ? KEYS["/"]
    : !isTyping && !event.ctrlKey && !event.metaKey && !event.altKey && KEYS[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});
