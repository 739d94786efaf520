// The whole picture in a corner, with the part on screen marked. A click or drag moves there.

import { camera, moveTo, toPicture } from "../camera.js";
import { rectOfSlot } from "../picture.js";
import { byId, resetCanvas } from "../widgets/dom.js";
import { solidColour } from "./appearance.js";
import { colours } from "./theme.js";

/** @import { Rect } from "../camera.js" */
/** @import { Picture } from "../picture.js" */

// The size is also in style.css.
const WIDTH = 112;
const HEIGHT = 176;
const PADDING = 6;
/** On a narrower canvas it would cover too much. */
const MIN_CANVAS_WIDTH = 480;
/** The share of the width that the picture fills at least. */
const MIN_WIDTH_SHARE = 0.6;
/** Of more boxes than this, only a sample is drawn. */
const MAX_BOXES = 4000;

const canvas = /** @type {HTMLCanvasElement} */ (byId("minimap"));
/** The boxes alone. They are drawn again only when the picture or its colours change. */
const thumbnail = document.createElement("canvas");
let isThumbnailStale = true;
/** minimap = picture × scale + offset. */
let transform = { scaleX: 1, scaleY: 1, left: 0, top: 0 };

/** Makes a click or a drag on the minimap move the camera. */
export function setUpMinimap() {
  canvas.onpointerdown = centreOnPointer;
  canvas.onpointermove = centreOnPointer;
}

/** Has the boxes drawn again at the next repaint. */
export function invalidateMinimap() {
  isThumbnailStale = true;
}

/**
 * Repaints the minimap, or hides it while the whole picture is on screen.
 * @param {Picture} picture
 */
export function drawMinimap(picture) {
  const whole = rectOfSlot(picture, 0);
  const topLeft = toPicture(0, 0);
  const bottomRight = toPicture(camera.width, camera.height);
  const isAllInSight =
    topLeft.x <= 0 && topLeft.y <= 0 && bottomRight.x >= whole.width && bottomRight.y >= whole.height;
  canvas.hidden = isAllInSight || camera.width < MIN_CANVAS_WIDTH;
  if (canvas.hidden) return;
  if (isThumbnailStale) {
    isThumbnailStale = false;
    transform = transformFor(whole);
    drawThumbnail(picture);
  }
  const context = resetCanvas(canvas, WIDTH, HEIGHT);
  context.drawImage(thumbnail, 0, 0, WIDTH, HEIGHT);
  const left = toMinimapX(topLeft.x);
  const top = toMinimapY(topLeft.y);
  const right = toMinimapX(bottomRight.x);
  const bottom = toMinimapY(bottomRight.y);
  context.strokeStyle = colours().accent;
  context.lineWidth = 1.5;
  context.strokeRect(left, top, right - left, Math.max(2, bottom - top));
}

/**
 * The transform that centres the whole picture. Networks are far taller than wide, and drawn to scale a deep
 * one would be a hairline, so it is stretched sideways.
 * @param {Rect} whole
 */
function transformFor(whole) {
  const scaleForWidth = (WIDTH - 2 * PADDING) / whole.width;
  const scaleY = Math.min(scaleForWidth, (HEIGHT - 2 * PADDING) / whole.height);
  const scaleX = Math.max(scaleY, scaleForWidth * MIN_WIDTH_SHARE);
  return {
    scaleX,
    scaleY,
    left: (WIDTH - whole.width * scaleX) / 2,
    top: (HEIGHT - whole.height * scaleY) / 2,
  };
}

/** @param {Picture} picture */
function drawThumbnail(picture) {
  const context = resetCanvas(thumbnail, WIDTH, HEIGHT);
  const { scaleX, scaleY, left, top } = transform;
  const stride = Math.ceil(picture.shown.length / MAX_BOXES);
  for (let slot = 1; slot < picture.shown.length; slot += stride) {
    const { x, y, width, height } = rectOfSlot(picture, slot);
    const drawnWidth = Math.max(1, width * scaleX);
    const drawnHeight = Math.max(0.6, height * scaleY);
    context.fillStyle = picture.isOpen[slot] ? colours().frames[0] : solidColour(picture.shown[slot]);
    context.fillRect(left + x * scaleX, top + y * scaleY, drawnWidth, drawnHeight);
  }
}

/**
 * A picture's x on the minimap, kept inside its border.
 * @param {number} x
 */
function toMinimapX(x) {
  return Math.min(WIDTH - 1, Math.max(1, transform.left + x * transform.scaleX));
}

/**
 * A picture's y on the minimap, kept inside its border.
 * @param {number} y
 */
function toMinimapY(y) {
  return Math.min(HEIGHT - 3, Math.max(1, transform.top + y * transform.scaleY));
}

/** @param {PointerEvent} event */
function centreOnPointer(event) {
  if (!event.buttons) return;
  canvas.setPointerCapture(event.pointerId);
  const x = (event.offsetX - transform.left) / transform.scaleX;
  const y = (event.offsetY - transform.top) / transform.scaleY;
  const { width, height, scale } = camera;
  moveTo({ x: width / 2 - x * scale, y: height / 2 - y * scale, scale });
}
