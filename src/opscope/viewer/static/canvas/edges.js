// Drawing edges and the shapes that are written beside them. A net goes by the slot of its source box.

import { camera } from "../camera.js";
import { edgeLabel } from "../picture.js";
import { boxes } from "../scene.js";
import { state } from "../state.js";
import { DIMMED_OPACITY, frameFill, MIN_SCALE_FOR, opacityOf } from "./appearance.js";
import { colours, FONTS, textWidth } from "./theme.js";

/** @import { Rect } from "../camera.js" */
/** @import { Picture } from "../picture.js" */

/** @typedef {{lines: Path2D, arrows: Path2D}} Batch Edges of one look, which are painted in one go. */

// How many numbers each takes in a picture's flat arrays.
const SEGMENT_STRIDE = 7;
const LABEL_STRIDE = 4;
// How far above or below the viewport each may lie and still reach into it.
const SEGMENT_REACH = 30;
const LABEL_REACH = 10;
const MAX_SHORTENED_LABEL_LENGTH = 40;

/**
 * Draws the edges in the viewport. Those that leave a selected or hovered box stand out.
 * @param {CanvasRenderingContext2D} context
 * @param {Picture} picture
 * @param {Rect} viewport
 */
export function drawEdges(context, { segments, shown, slotOf }, viewport) {
  const highlightedNets = new Set([...state.selected, state.hovered].map((box) => slotOf[box]));
  const dimmed = createBatch(context);
  const normal = createBatch(context);
  const highlighted = createBatch(context);
  for (let i = 0; i < segments.length; i += SEGMENT_STRIDE) {
    const y1 = segments[i + 2] - viewport.y;
    const y2 = segments[i + 4] - viewport.y;
    if (y1 > viewport.height + SEGMENT_REACH || y2 < -SEGMENT_REACH) continue;
    const x1 = segments[i + 1] - viewport.x;
    const x2 = segments[i + 3] - viewport.x;
    if (Math.min(x1, x2) > viewport.width || Math.max(x1, x2) < 0) continue;
    const net = segments[i];
    const bulge = segments[i + 5];
    const hasArrow = segments[i + 6];
    let batch = normal;
    if (opacityOf(shown[net]) < 1) batch = dimmed;
    else if (highlightedNets.has(net)) batch = highlighted;
    addSegment(batch.lines, x1, y1, x2, y2, bulge);
    if (hasArrow && camera.scale >= MIN_SCALE_FOR.titles) addArrowhead(batch.arrows, x2, y2);
  }
  const { edge, accent } = colours();
  paintBatch(context, dimmed, { colour: edge, thickness: 1.2, opacity: DIMMED_OPACITY });
  paintBatch(context, normal, { colour: edge, thickness: 1.2, opacity: 1 });
  paintBatch(context, highlighted, { colour: accent, thickness: 1.8, opacity: 1 });
}

/**
 * @param {CanvasRenderingContext2D & {createPath?: () => Path2D}} context One that makes SVG has its own paths.
 * @returns {Batch}
 */
function createBatch(context) {
  const createPath = () => context.createPath?.() ?? new Path2D();
  return { lines: createPath(), arrows: createPath() };
}

/**
 * Adds a U-turn, a straight line, or an S-curve that ends in a short vertical piece.
 * @param {Path2D} path
 * @param {number} x1
 * @param {number} y1
 * @param {number} x2
 * @param {number} y2
 * @param {number} bulge
 */
function addSegment(path, x1, y1, x2, y2, bulge) {
  path.moveTo(x1, y1);
  if (bulge) {
    path.bezierCurveTo(x1, y1 + bulge, x2, y2 + bulge, x2, y2);
  } else if (Math.abs(x1 - x2) < 0.01 || camera.scale < MIN_SCALE_FOR.outlines) {
    path.lineTo(x2, y2);
  } else {
    const curveEnd = y2 - Math.min(6, (y2 - y1) / 4);
    const height = curveEnd - y1;
    path.bezierCurveTo(x1, y1 + height * 0.75, x2, y1 + height * 0.3, x2, curveEnd);
    path.lineTo(x2, y2);
  }
}

/**
 * Adds a triangle that points down at a point.
 * @param {Path2D} path
 * @param {number} x
 * @param {number} y
 */
function addArrowhead(path, x, y) {
  path.moveTo(x, y);
  path.lineTo(x - 3.5, y - 6.5);
  path.lineTo(x + 3.5, y - 6.5);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Batch} batch
 * @param {{colour: string, thickness: number, opacity: number}} style
 */
function paintBatch(context, { lines, arrows }, { colour, thickness, opacity }) {
  context.globalAlpha = opacity;
  context.fillStyle = colour;
  context.strokeStyle = colour;
  context.lineWidth = Math.max(thickness, 0.7 / camera.scale); // visible however far out the camera is
  context.stroke(lines);
  context.fill(arrows);
}

/**
 * Writes the shapes beside the edges. An input's edge has none, as its box shows the shape.
 * @param {CanvasRenderingContext2D} context
 * @param {Picture} picture
 * @param {Rect} viewport
 */
export function drawEdgeLabels(context, { labels, outputs, shown }, viewport) {
  if (!state.types) return;
  context.font = FONTS.line;
  context.fillStyle = colours().mutedText;
  context.lineWidth = 3;
  context.lineJoin = "round";
  for (let i = 0; i < labels.length; i += LABEL_STRIDE) {
    const net = labels[i];
    const x = labels[i + 1] - viewport.x;
    const y = labels[i + 2] - viewport.y;
    const maxWidth = labels[i + 3];
    const source = shown[net];
    if (y < -LABEL_REACH || y > viewport.height + LABEL_REACH || boxes.kind[source] === "input") continue;
    const text = shortenLabel(edgeLabel(outputs[net]), maxWidth);
    const group = boxes.parent[source];
    context.globalAlpha = opacityOf(source);
    // An outline in the colour behind the text keeps it readable where an edge crosses it.
    context.strokeStyle = group > 0 ? frameFill(group) : colours().background;
    context.strokeText(text, x, y);
    context.fillText(text, x, y);
  }
}

/**
 * Cuts a label's end off until it fits.
 * @param {string} text
 * @param {number} maxWidth
 */
function shortenLabel(text, maxWidth) {
  while (text.length > 1 && textWidth(text, FONTS.line) > maxWidth) {
    text = `${text.slice(0, Math.min(MAX_SHORTENED_LABEL_LENGTH, text.length - 2))}…`;
  }
  return text;
}
