// Which part of the picture is on screen: screen = picture × scale + offset.

import { notify } from "./state.js";

/**
 * @typedef {{x: number, y: number}} Point
 * @typedef {{x: number, y: number, width: number, height: number}} Rect
 * @typedef {{x: number, y: number, scale: number}} Transform An offset and a scale.
 */

/** The transform, and the canvas's size in CSS pixels. */
export const camera = { x: 0, y: 0, scale: 1, width: 0, height: 0 };

/** The space that is left free around what is brought into view. */
export const MARGIN = 12;
const MIN_SCALE = 0.0005;
const MAX_SCALE = 3;
const ANIMATION_MS = 220;
let animationFrame = 0;
/** Where an animation is taking the camera. null while there is none. */
export let destination = /** @type {Transform | null} */ (null);

/**
 * The point of the picture that lies at a point of the screen.
 * @param {number} x
 * @param {number} y
 * @param {Transform} [transform] By default the camera's.
 * @returns {Point}
 */
export function toPicture(x, y, transform = camera) {
  return { x: (x - transform.x) / transform.scale, y: (y - transform.y) / transform.scale };
}

/**
 * Moves the picture by so many pixels of the screen.
 * @param {number} dx
 * @param {number} dy
 */
export function pan(dx, dy) {
  cancelAnimationFrame(animationFrame);
  destination = null;
  camera.x += dx;
  camera.y += dy;
  notify("canvas");
}

/**
 * Multiplies the scale, and keeps one point of the screen still: by default the middle.
 * @param {number} factor
 * @param {{x?: number, y?: number, smooth?: boolean}} options
 */
export function zoom(factor, { x = camera.width / 2, y = camera.height / 2, smooth = false }) {
  const scale = Math.min(MAX_SCALE, Math.max(MIN_SCALE, camera.scale * factor));
  const fixed = toPicture(x, y);
  moveTo({ x: x - fixed.x * scale, y: y - fixed.y * scale, scale }, { smooth });
}

/**
 * Sets the transform, at once or in a short animation.
 * @param {Transform} target
 */
export function moveTo({ x, y, scale }, { smooth = false } = {}) {
  cancelAnimationFrame(animationFrame);
  const start = { ...camera };
  const startTime = performance.now();
  const isAnimated = smooth && !matchMedia("(prefers-reduced-motion: reduce)").matches;
  destination = { x, y, scale };

  function step() {
    let progress = 1;
    if (isAnimated) {
      const remaining = Math.max(0, 1 - (performance.now() - startTime) / ANIMATION_MS);
      progress = 1 - remaining ** 3; // slows down towards the end
    }
    camera.x = start.x + (x - start.x) * progress;
    camera.y = start.y + (y - start.y) * progress;
    camera.scale = start.scale + (scale - start.scale) * progress;
    if (progress === 1) destination = null;
    notify("canvas");
    if (progress < 1) animationFrame = requestAnimationFrame(step);
  }

  step();
}

/**
 * The transform that centres a rectangle. One that does not fit at `minScale` is shown from its top.
 * @param {Rect} rect
 * @param {{minScale: number, maxScale?: number}} limits
 * @returns {Transform}
 */
export function transformToFit(rect, { minScale, maxScale = 1.1 }) {
  const scaleForWidth = (camera.width - 2 * MARGIN) / rect.width;
  const scaleForHeight = (camera.height - 2 * MARGIN) / rect.height;
  const scale = Math.max(minScale, Math.min(maxScale, scaleForWidth, scaleForHeight));
  const top = Math.max(MARGIN, (camera.height - rect.height * scale) / 2);
  return { x: camera.width / 2 - (rect.x + rect.width / 2) * scale, y: top - rect.y * scale, scale };
}
