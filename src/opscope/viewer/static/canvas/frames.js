// Drawing open groups: the frame behind a group's boxes, and the title on top of them.

import { camera } from "../camera.js";
import { badgeOf } from "../picture.js";
import { boxes } from "../scene.js";
import { state } from "../state.js";
import { frameFill, MIN_SCALE_FOR } from "./appearance.js";
import { drawChevron } from "./cards.js";
import { colours, coloursForHue, FONTS, textWidth } from "./theme.js";

/** @import { Point, Rect } from "../camera.js" */
/** @import { BoxOnScreen } from "./draw.js" */

/** A frame is cut off this far outside the viewport, where its corners are out of sight. */
const CLIP_MARGIN = 50;
const TITLE_HEIGHT = 20;
/** For the chevron, and both sides. */
const TITLE_PADDING = 26;
/** The scale at which titles are drawn when the camera is too far out to read them. */
const FAR_TITLE_SCALE = 0.8;
/** Placing titles takes quadratic time, so it stops once there are more than this. */
const TITLE_LIMIT = 150;

/** @typedef {Rect & {box: number}} Title */

/** @type {Title[]} As they were last drawn. */
let drawnTitles = [];

/**
 * The group whose title is at a point of the screen, or null. That may be far from the group's own corner.
 * @param {number} x
 * @param {number} y
 */
export function titleAt(x, y) {
  const point = { x: x / camera.scale, y: y / camera.scale, width: 0, height: 0 };
  const title = drawnTitles.find((rect) => overlaps(rect, point));
  return title ? { box: title.box, isOnChevron: point.x - title.x < title.height } : null;
}

/**
 * Draws an open group's background and outline.
 * @param {CanvasRenderingContext2D} context
 * @param {number} box
 * @param {Rect} rect
 * @param {Rect} viewport
 */
export function drawFrame(context, box, { x, y, width, height }, viewport) {
  const top = Math.max(y, -CLIP_MARGIN);
  const bottom = Math.min(y + height, viewport.height + CLIP_MARGIN);
  context.globalAlpha = 1;
  context.beginPath();
  context.roundRect(x, top, width, bottom - top, 10);
  context.fillStyle = frameFill(box);
  context.fill();
  const thickness = state.selected.has(box) ? 2 : 1;
  context.strokeStyle = frameOutline(box);
  context.lineWidth = thickness / Math.min(1, camera.scale);
  context.stroke();
}

/** @param {number} box */
function frameOutline(box) {
  if (state.selected.has(box)) return colours().accent;
  if (boxes.hue[box] < 0) return colours().frameOutline;
  return coloursForHue(boxes.hue[box]).outline;
}

/**
 * Draws the titles for which there is room. Far out they are magnified, so that they can still be read.
 * @param {CanvasRenderingContext2D} context
 * @param {BoxOnScreen[]} frames
 * @param {Rect[]} selectedRects No title may cover these.
 * @param {Rect} viewport
 */
export function drawFrameTitles(context, frames, selectedRects, viewport) {
  let magnification = 1;
  if (camera.scale < MIN_SCALE_FOR.smallText) magnification = FAR_TITLE_SCALE / camera.scale;
  drawnTitles = [];
  context.font = FONTS.title;
  const path = drawPath(context, groupsAround(frames, viewport), viewport);
  for (const { box, rect: frame } of frames) {
    if (drawnTitles.length > TITLE_LIMIT) break;
    if (frame.y < 0 || frame.height < 3 * TITLE_HEIGHT * magnification) continue;
    const title = titleRect(box, { x: Math.max(frame.x, 0) + 4, y: frame.y + 3 }, magnification);
    moveDownUntilClear(title, [path, ...drawnTitles, ...selectedRects]);
    if (frame.x < 0 && title.x + title.width > frame.x + frame.width) continue; // only its edge is in sight
    if (fitsFrame(title, frame, magnification)) drawTitle(context, title, frameFill(box));
  }
}

/**
 * The nested groups that the user is in and whose titles have scrolled away, outermost first.
 * @param {BoxOnScreen[]} frames
 * @param {Rect} viewport
 */
function groupsAround(frames, viewport) {
  const tall = frames.filter(({ rect }) => rect.y < 0 && rect.y + rect.height > viewport.height / 3);
  const middle = viewport.width / 2;
  /** @param {BoxOnScreen} frame */
  const distance = ({ rect }) => Math.max(rect.x - middle, middle - rect.x - rect.width);
  const path = [0];
  while (true) {
    const inner = tall.filter(({ box }) => boxes.parent[box] === path.at(-1));
    if (inner.length === 0) return path.slice(1);
    path.push(inner.sort((a, b) => distance(a) - distance(b))[0].box);
  }
}

/**
 * Draws groups' titles in a strip along the top, and returns its rectangle. The innermost are sure to fit.
 * @param {CanvasRenderingContext2D} context
 * @param {number[]} groups
 * @param {Rect} viewport
 */
function drawPath(context, groups, viewport) {
  const pixel = 1 / camera.scale;
  const strip = { x: 0, y: 0, width: viewport.width, height: (TITLE_HEIGHT + 4) * pixel };
  if (groups.length === 0) return { ...strip, height: 0 };
  const { card, frameOutline } = colours();
  context.globalAlpha = 1;
  context.fillStyle = frameOutline;
  context.fillRect(0, 0, strip.width, strip.height + pixel);
  context.fillStyle = card;
  context.fillRect(0, 0, strip.width, strip.height);
  const titles = groups.map((box) => titleRect(box, { x: 0, y: 2 * pixel }, pixel));
  const totalWidth = () => titles.reduce((sum, { width }) => sum + width, 0);
  while (titles.length > 1 && totalWidth() > strip.width) titles.shift();
  let x = 4 * pixel;
  for (const title of titles) {
    drawTitle(context, { ...title, x }, card);
    x += title.width;
  }
  return strip;
}

/** @param {number} box */
function titleText(box) {
  return `${boxes.title[box]}  ${badgeOf(box)}`.trimEnd();
}

/**
 * @param {number} box
 * @param {Point} corner
 * @param {number} magnification
 * @returns {Title}
 */
function titleRect(box, corner, magnification) {
  const width = (textWidth(titleText(box), FONTS.title) + TITLE_PADDING) * magnification;
  return { box, ...corner, width, height: TITLE_HEIGHT * magnification };
}

/**
 * Moves a title below all that it overlaps.
 * @param {Rect} title
 * @param {Rect[]} others
 */
function moveDownUntilClear(title, others) {
  while (true) {
    const other = others.find((rect) => overlaps(rect, title));
    if (!other) return;
    title.y = other.y + other.height + 0.01;
  }
}

/**
 * Whether a title lies so that it is plain which frame it names.
 * @param {Rect} title
 * @param {Rect} frame
 * @param {number} magnification
 */
function fitsFrame(title, frame, magnification) {
  if (title.y + 2 * title.height > frame.y + frame.height) return false;
  if (magnification === 1) return true;
  const isNearTop = title.y <= frame.y + 3 * title.height;
  return isNearTop && title.width <= 2 * frame.width;
}

/**
 * @param {Rect} a
 * @param {Rect} b
 */
function overlaps(a, b) {
  return a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
}

/**
 * Draws a chevron and a title, on a patch that hides what lies below, and keeps its place for `titleAt`.
 * @param {CanvasRenderingContext2D} context
 * @param {Title} rect
 * @param {string} background
 */
function drawTitle(context, rect, background) {
  drawnTitles.push(rect);
  const { box } = rect;
  const magnification = rect.height / TITLE_HEIGHT;
  const { mutedText, accent } = colours();
  context.save();
  context.translate(rect.x, rect.y);
  context.scale(magnification, magnification);
  context.globalAlpha = 1;
  context.fillStyle = background;
  context.beginPath();
  context.roundRect(0, 1, rect.width / magnification, TITLE_HEIGHT - 2, 6);
  context.fill();
  context.strokeStyle = mutedText;
  drawChevron(context, 11, 10, "down");
  context.fillStyle = state.hovered === box ? accent : mutedText;
  context.fillText(titleText(box), 21, 10.5);
  context.restore();
}
