// Which part of the picture is on screen: screen = picture × scale + offset.

import { changed } from "./state.js";

/** @typedef {{x: number, y: number, width: number, height: number}} Rect */

export const camera = { x: 0, y: 0, scale: 1, width: 0, height: 0 };

const [SMALLEST, LARGEST] = [0.0005, 3];
export const MARGIN = 28;
const GLIDE_MS = 220;
let glide = 0;

/** @type {(x: number, y: number) => [number, number]} */
export const toPicture = (x, y) => [(x - camera.x) / camera.scale, (y - camera.y) / camera.scale];

/** @type {(dx: number, dy: number) => void} */
export function pan(dx, dy) {
  cancelAnimationFrame(glide);
  camera.x += dx;
  camera.y += dy;
  changed("look");
}

/** Keeps the given point of the screen still. */
export function zoom(
  /** @type {number} */ factor,
  x = camera.width / 2,
  y = camera.height / 2,
  smooth = false,
) {
  const scale = Math.min(LARGEST, Math.max(SMALLEST, camera.scale * factor));
  const [px, py] = toPicture(x, y);
  moveTo(x - px * scale, y - py * scale, scale, smooth);
}

/** @type {(x: number, y: number, scale: number, smooth?: boolean) => void} */
export function moveTo(x, y, scale, smooth = false) {
  cancelAnimationFrame(glide);
  const from = { ...camera, time: performance.now() };
  const instant = !smooth || matchMedia("(prefers-reduced-motion: reduce)").matches;
  const step = () => {
    const share = instant ? 1 : 1 - Math.max(0, 1 - (performance.now() - from.time) / GLIDE_MS) ** 3;
    camera.x = from.x + (x - from.x) * share;
    camera.y = from.y + (y - from.y) * share;
    camera.scale = from.scale + (scale - from.scale) * share;
    changed("look");
    if (share < 1) glide = requestAnimationFrame(step);
  };
  step();
}

/**
 * Where the camera centres a rectangle. One that does not fit at the least scale is shown from its top.
 * @param {Rect} rect
 * @param {{least?: number, most?: number}} limits
 */
export function framing(rect, { least = SMALLEST, most = 1.1 }) {
  const fitting = Math.min(
    (camera.width - 2 * MARGIN) / rect.width,
    (camera.height - 2 * MARGIN) / rect.height,
  );
  const scale = Math.max(least, Math.min(most, fitting));
  const top = Math.max(MARGIN, (camera.height - rect.height * scale) / 2);
  return { x: camera.width / 2 - (rect.x + rect.width / 2) * scale, y: top - rect.y * scale, scale };
}
