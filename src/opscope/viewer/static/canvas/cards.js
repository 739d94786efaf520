// Drawing closed boxes: nodes, closed groups, inputs, outputs and ports.

import { camera } from "../camera.js";
import { formatTotal, isOnRamp } from "../overlay.js";
import { badgeOf, LINE_HEIGHT, STACK_DEPTH, TEXT_PADDING, TITLE_HEIGHT } from "../picture.js";
import { boxes, isGroup, Tier } from "../scene.js";
import { state } from "../state.js";
import { cardColours, isTerminal, MIN_SCALE_FOR, opacityOf, solidColour } from "./appearance.js";
import { colours, FONTS, textWidth } from "./theme.js";

/** @import { Point, Rect } from "../camera.js" */
/** @import { BoxOnScreen } from "./draw.js" */

/** More than any canvas is wide, so that a row and a column make one number. */
const PIXELS_PER_ROW = 8192;

/**
 * Draws cards from far out, as spots of colour. Of those that fall on one pixel, one is enough.
 * @param {CanvasRenderingContext2D} context
 * @param {BoxOnScreen[]} cards
 */
export function drawTinyCards(context, cards) {
  const pixelSize = 1 / camera.scale;
  const paintedPixels = new Set();
  for (const { box, rect } of cards) {
    const pixel = Math.round(rect.y / pixelSize) * PIXELS_PER_ROW + Math.round(rect.x / pixelSize);
    const isSelected = state.selected.has(box);
    if (paintedPixels.has(pixel) && !isSelected) continue;
    paintedPixels.add(pixel);
    context.globalAlpha = opacityOf(box);
    context.fillStyle = isSelected ? colours().accent : solidColour(box);
    context.fillRect(rect.x, rect.y, Math.max(rect.width, 2 * pixelSize), Math.max(rect.height, pixelSize));
  }
}

/**
 * Draws a card, with as much text as can be read at the camera's scale.
 * @param {CanvasRenderingContext2D} context
 * @param {number} box
 * @param {Rect} rect
 */
export function drawCard(context, box, rect) {
  context.globalAlpha = opacityOf(box);
  drawShape(context, box, rect);
  if (camera.scale < MIN_SCALE_FOR.titles) return;

  // Where the text is anchored: at its left or its centre, and halfway up the title.
  const anchor = { x: rect.x + 12, y: rect.y + TITLE_HEIGHT / 2 + (isGroup(box) ? 3.5 : 0.5) };
  context.textAlign = "left";
  if (isPill(box)) {
    anchor.x = rect.x + rect.width / 2;
    context.textAlign = "center";
  }
  drawTitle(context, box, rect, anchor);
  if (camera.scale >= MIN_SCALE_FOR.smallText) {
    drawSmallText(context, box, rect, anchor);
    drawOverlayTotal(context, box, rect);
  }
  context.textAlign = "left";
}

/**
 * Draws the sign that a group can be opened (pointing right) or closed (pointing down), around a point.
 * @param {CanvasRenderingContext2D} context
 * @param {number} x
 * @param {number} y
 * @param {"right" | "down"} direction
 */
export function drawChevron(context, x, y, direction) {
  context.beginPath();
  if (direction === "down") {
    context.lineTo(x - 4, y - 2);
    context.lineTo(x, y + 2);
    context.lineTo(x + 4, y - 2);
  } else {
    context.lineTo(x - 2, y - 4);
    context.lineTo(x + 2, y);
    context.lineTo(x - 2, y + 4);
  }
  context.lineWidth = 1.5;
  context.stroke();
}

/**
 * Whether a box has round ends and centred text.
 * @param {number} box
 */
function isPill(box) {
  return isTerminal(box) || boxes.kind[box] === "port";
}

/** @param {number} box */
function cornerRadius(box) {
  if (isPill(box)) return 14;
  if (isGroup(box)) return 9;
  return 6;
}

/**
 * Draws a card's fill and outline. A stack has two narrower cards behind it.
 * @param {CanvasRenderingContext2D} context
 * @param {number} box
 * @param {Rect} rect
 */
function drawShape(context, box, { x, y, width, height }) {
  const { fill, outline } = cardColours(box);
  const isSelected = state.selected.has(box);
  context.fillStyle = fill;
  context.strokeStyle = isSelected || state.hovered === box ? colours().accent : outline;
  context.lineWidth = isSelected ? 2.5 : 1;
  context.setLineDash(boxes.tier[box] === Tier.MAIN ? [] : [3, 2]);
  let cardsBehind = 0;
  if (boxes.repeats[box] > 1) {
    cardsBehind = 2;
    height -= STACK_DEPTH;
  }
  for (let depth = cardsBehind; depth >= 0; depth--) {
    const inset = 5 * depth;
    context.beginPath();
    context.roundRect(x + inset, y + (STACK_DEPTH / 2) * depth, width - 2 * inset, height, cornerRadius(box));
    context.fill();
    context.stroke();
  }
  context.setLineDash([]);
}

/**
 * Draws the title, with a group's chevron before it and a stack's badge after it.
 * @param {CanvasRenderingContext2D} context
 * @param {number} box
 * @param {Rect} rect
 * @param {Point} anchor
 */
function drawTitle(context, box, rect, anchor) {
  const { text, mutedText, terminalText, accent, background } = colours();
  context.font = FONTS.title;
  context.fillStyle = isTerminal(box) ? terminalText : text;
  if (isGroup(box)) {
    context.fillText(boxes.title[box], anchor.x + 14, anchor.y);
    context.strokeStyle = mutedText;
    drawChevron(context, rect.x + 15, anchor.y - 0.5, "right");
  } else {
    context.fillText(boxes.title[box], anchor.x, anchor.y);
  }
  const badge = badgeOf(box);
  if (!badge) return;
  const badgeWidth = textWidth(badge, FONTS.title) + 12;
  const right = rect.x + rect.width;
  context.beginPath();
  context.roundRect(right - badgeWidth - 8, anchor.y - 10, badgeWidth, 19, 10);
  context.fillStyle = accent;
  context.fill();
  context.fillStyle = background;
  context.fillText(badge, right - badgeWidth - 2, anchor.y);
}

/**
 * Draws the lines below the title, and a node's constant beside the title if it fits.
 * @param {CanvasRenderingContext2D} context
 * @param {number} box
 * @param {Rect} rect
 * @param {Point} anchor
 */
function drawSmallText(context, box, rect, anchor) {
  context.font = FONTS.line;
  context.fillStyle = smallTextColour(box);
  linesOf(box, rect).forEach((line, index) => {
    context.fillText(line, anchor.x, anchor.y + 16 + index * LINE_HEIGHT);
  });
  if (isGroup(box) || isPill(box)) return;
  const literal = onlyLiteral(box);
  const neededWidth = textWidth(literal, FONTS.line) + textWidth(boxes.title[box], FONTS.title);
  if (literal && neededWidth < rect.width - TEXT_PADDING) {
    context.textAlign = "right";
    context.fillText(literal, rect.x + rect.width - 10, anchor.y);
  }
}

/**
 * The lines below a box's title. An output's inferred type replaces its declared one if the box has room,
 * since a new layout would move the picture under the user's hand.
 * @param {number} box
 * @param {Rect} rect
 */
function linesOf(box, rect) {
  const lines = boxes.lines[box];
  const inferred = state.types?.outputLines[box];
  if (inferred?.length !== lines.length) return lines;
  const fits = inferred.every((line) => textWidth(line, FONTS.line) <= rect.width - TEXT_PADDING / 2);
  return fits ? inferred : lines;
}

/** @param {number} box */
function smallTextColour(box) {
  if (isTerminal(box)) return colours().terminalText;
  if (isOnRamp(box)) return colours().text;
  return colours().mutedText;
}

/**
 * A node's one small constant, such as the exponent of a Pow. Empty if it has none or several.
 * @param {number} box
 */
function onlyLiteral(box) {
  const literals = boxes.reads[box].flatMap((value) => state.types?.literals[value] ?? []);
  if (literals.length === 1) return literals[0];
  return "";
}

/**
 * Draws the overlay's number for a box, or the sign of its mark, on its top edge.
 * @param {CanvasRenderingContext2D} context
 * @param {number} box
 * @param {Rect} rect
 */
function drawOverlayTotal(context, box, rect) {
  const { heatmap } = state;
  if (!heatmap) return;
  const total = heatmap.totals[box];
  if (total === undefined || total === 0) return;
  const text = heatmap.overlay.marks[box]?.[0] ?? formatTotal(heatmap, box);
  const width = textWidth(text, FONTS.line) + 10;
  const left = rect.x + rect.width + 6 - width;
  context.beginPath();
  context.roundRect(left, rect.y - 8, width, 14, 7);
  context.fillStyle = colours().card;
  context.fill();
  context.strokeStyle = cardColours(box).outline;
  context.lineWidth = 1;
  context.stroke();
  context.textAlign = "left";
  context.fillStyle = colours().text;
  context.fillText(text, left + 5, rect.y - 0.5);
}
