// How boxes look in the present state, and at which scale each detail is drawn.

import { isOnRamp } from "../overlay.js";
import { positionOn } from "../ramp.js";
import { boxes, isGroup } from "../scene.js";
import { state } from "../state.js";
import { colours, coloursForHue, rampColour } from "./theme.js";

/** @import { Heatmap } from "../overlay.js" */
/** @import { BoxColours } from "./theme.js" */

/** The least scale of the camera at which each kind of detail is drawn. */
export const MIN_SCALE_FOR = { edges: 0.02, outlines: 0.12, titles: 0.3, smallText: 0.5 };
/** The opacity of what a trace does not reach. */
export const DIMMED_OPACITY = 0.22;
/** The hue of a group that has several kinds of marks inside. */
const MIXED_GROUP_HUE = 265;

/**
 * Whether a box is an input or an output of the model.
 * @param {number} box
 */
export function isTerminal(box) {
  return boxes.kind[box] === "input" || boxes.kind[box] === "output";
}

/**
 * The opacity of a box and of the edges that leave it.
 * @param {number} box
 */
export function opacityOf(box) {
  if (state.traced && !state.traced.has(box)) return DIMMED_OPACITY;
  return 1;
}

/**
 * The colours of a closed box: by the overlay if one is chosen, else the user's, else by its operator.
 * @param {number} box
 * @returns {BoxColours}
 */
export function cardColours(box) {
  const { card, cardOutline, terminal } = colours();
  if (isTerminal(box)) return { fill: terminal, outline: terminal };
  if (state.heatmap) return overlayColours(state.heatmap, box);
  if (boxes.colour[box]) return { fill: boxes.colour[box], outline: cardOutline };
  if (isGroup(box) && boxes.hue[box] < 0) return { fill: card, outline: cardOutline };
  return coloursForHue(boxes.hue[box]);
}

/**
 * @param {Heatmap} heatmap
 * @param {number} box
 * @returns {BoxColours}
 */
function overlayColours(heatmap, box) {
  const { card, cardOutline, frameOutline } = colours();
  const { marks, hues } = heatmap.overlay;
  if (box in marks) return coloursForHue(hues[marks[box]]);
  if (!isOnRamp(box)) return { fill: card, outline: frameOutline };
  const inside = Object.keys(hues).filter((mark) => heatmap.marksInside.get(box)?.has(mark));
  if (inside.length > 1 && heatmap.rollup !== "max") return coloursForHue(MIXED_GROUP_HUE);
  if (inside.length > 0) return coloursForHue(hues[inside[0]]);
  return { fill: rampColour(positionOn(heatmap.ramp, heatmap.totals[box] ?? 0)), outline: cardOutline };
}

/**
 * For each kind of mark that the overlay has, a label such as `~ changed: 2`, and its colours.
 * @param {Heatmap} heatmap
 * @returns {[string, BoxColours][]}
 */
export function markKey({ overlay, rollup }) {
  const counts = new Map();
  for (const mark of Object.values(overlay.marks)) counts.set(mark, (counts.get(mark) ?? 0) + 1);
  const hues = Object.entries(overlay.hues).filter(([mark]) => counts.has(mark));
  const key = hues.map(([mark, hue]) => ({ label: `${mark}: ${counts.get(mark)}`, hue }));
  if (key.length > 1 && rollup !== "max") key.push({ label: "several kinds inside", hue: MIXED_GROUP_HUE });
  return key.map(({ label, hue }) => [label, coloursForHue(hue)]);
}

/**
 * The one colour of a box that is too small for an outline. Only an overlay's fills are strong enough.
 * @param {number} box
 */
export function solidColour(box) {
  const { fill, outline } = cardColours(box);
  return isOnRamp(box) ? fill : outline;
}

/**
 * The background of an open group. Two tones take turns, so that deep nesting does not darken.
 * @param {number} box
 */
export function frameFill(box) {
  let depth = 0;
  for (let group = boxes.parent[box]; group > 0; group = boxes.parent[group]) depth++;
  return colours().frames[depth % 2];
}
