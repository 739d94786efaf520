// Painting what is on screen, with less detail the farther out the camera is.
//
// All is drawn relative to the viewport's corner: far down a huge picture, the canvas would lose precision.

import { camera, toPicture } from "../camera.js";
import { state } from "../state.js";
import { MIN_SCALE_FOR } from "./appearance.js";
import { drawCard, drawTinyCards } from "./cards.js";
import { drawEdgeLabels, drawEdges } from "./edges.js";
import { drawFrame, drawFrameTitles } from "./frames.js";
import { colours } from "./theme.js";

/** @import { Rect } from "../camera.js" */
/** @import { Picture } from "../picture.js" */

/** @typedef {{box: number, rect: Rect}} BoxOnScreen Its rectangle is relative to the viewport. */

/** In pixels of the screen. */
const MIN_FRAME_HEIGHT = 12;

/**
 * Repaints the whole canvas.
 * @param {CanvasRenderingContext2D} context
 * @param {Picture} picture
 */
export function drawPicture(context, picture) {
  const { scale } = camera;
  context.fillStyle = colours().background;
  context.fillRect(0, 0, camera.width, camera.height);
  context.scale(scale, scale);
  context.textBaseline = "middle";

  const viewport = { ...toPicture(0, 0), width: camera.width / scale, height: camera.height / scale };
  const { frames, cards } = boxesOnScreen(picture, viewport);
  for (const { box, rect } of frames) {
    if (rect.height * scale > MIN_FRAME_HEIGHT) drawFrame(context, box, rect, viewport);
  }
  if (scale > MIN_SCALE_FOR.edges) drawEdges(context, picture, viewport);
  if (scale >= MIN_SCALE_FOR.smallText) drawEdgeLabels(context, picture, viewport);
  if (scale < MIN_SCALE_FOR.outlines) {
    drawTinyCards(context, cards);
  } else {
    for (const { box, rect } of cards) drawCard(context, box, rect);
  }
  const selectedRects = cards.filter(({ box }) => state.selected.has(box)).map(({ rect }) => rect);
  drawFrameTitles(context, frames, selectedRects, viewport);
  context.globalAlpha = 1;
}

/**
 * The open groups (frames) and closed boxes (cards) that reach into the viewport, outer ones first.
 * @param {Picture} picture
 * @param {Rect} viewport
 */
function boxesOnScreen({ rects, shown, isOpen }, viewport) {
  /** @type {BoxOnScreen[]} */
  const frames = [];
  /** @type {BoxOnScreen[]} */
  const cards = [];
  for (let slot = 1; slot < shown.length; slot++) {
    const y = rects[4 * slot + 1] - viewport.y;
    const height = rects[4 * slot + 3];
    if (y > viewport.height || y + height < 0) continue;
    const x = rects[4 * slot] - viewport.x;
    const width = rects[4 * slot + 2];
    if (x >= viewport.width || x + width <= 0) continue;
    const onScreen = { box: shown[slot], rect: { x, y, width, height } };
    if (isOpen[slot]) frames.push(onScreen);
    else cards.push(onScreen);
  }
  return { frames, cards };
}
