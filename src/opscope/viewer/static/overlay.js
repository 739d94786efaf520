// An overlay's number for each node, rolled up to groups and mapped onto the colour ramp.

import { boxCount, boxes, consumers, Tier } from "./scene.js";
import { isInShownTier, state } from "./state.js";

/**
 * @typedef {object} Overlay The answer to the route `overlay/N`. Its records are by box.
 * @property {string} name
 * @property {"sum" | "max"} rollup How a group's number follows from those inside it.
 * @property {"count" | "bytes" | "number"} unit
 * @property {string} note
 * @property {Record<number, number | "Infinity" | null>} values null is unknown.
 * @property {Record<number, string>} remarks Shown when the box is selected.
 * @property {Record<number, string>} marks In place of the number: a sign, a space and a word.
 * @property {Record<string, number>} hues The colour of each such mark.
 *
 * @typedef {object} Heatmap An overlay, fitted to the boxes in the present picture.
 * @property {Overlay} overlay
 * @property {(number | undefined)[]} totals By box; undefined where it has none, NaN where nothing is known.
 * @property {Set<number>} partlyUnknown The boxes whose total lacks an unknown part.
 * @property {number} low The ends of the ramp.
 * @property {number} high
 * @property {boolean} isLogarithmic
 */

const MAX_CONSTANT_HOPS = 8;
const SI_PREFIXES = ["", "k", "M", "G", "T", "P"];

/**
 * Fits an overlay to the present picture. It has to be done again when that changes.
 * @param {Overlay} overlay
 * @returns {Heatmap}
 */
export function buildHeatmap(overlay) {
  const { totals, partlyUnknown, withOwnValue } = rollUp(overlay);
  const { min, max } = visibleRange(totals, withOwnValue);
  const isLogarithmic = min > 0 && max > 100 * min;
  // A logarithmic ramp spans four powers of ten at most, and a linear one starts at 0 at the latest.
  const low = isLogarithmic ? Math.max(min, max / 1e4) : Math.min(0, min);
  return { overlay, totals, partlyUnknown, low, high: max, isLogarithmic };
}

/**
 * The total of each box. A group's own value, if it has one, stands for all that is inside it.
 * @param {Overlay} overlay
 */
function rollUp(overlay) {
  /** @type {Heatmap["totals"]} */
  const totals = new Array(boxCount);
  /** @type {Set<number>} */
  const partlyUnknown = new Set();
  /** @type {Set<number>} */
  const withOwnValue = new Set();

  /**
   * @param {number} box
   * @param {number} number NaN if it is unknown.
   */
  function add(box, number) {
    const total = totals[box] ?? NaN;
    if (Number.isNaN(number)) {
      partlyUnknown.add(box);
      totals[box] = total;
    } else if (Number.isNaN(total)) {
      totals[box] = number;
    } else if (overlay.rollup === "max") {
      totals[box] = Math.max(total, number);
    } else {
      totals[box] = total + number;
    }
  }

  for (const [key, value] of Object.entries(overlay.values)) {
    const box = boxToCountIn(Number(key));
    add(box, Number(value ?? NaN));
    withOwnValue.add(box);
  }
  for (let box = boxCount - 1; box > 0; box--) {
    const parent = boxes.parent[box];
    const total = totals[box];
    if (total === undefined || withOwnValue.has(parent)) continue;
    add(parent, total);
    if (partlyUnknown.has(box)) partlyUnknown.add(parent);
  }
  return { totals, partlyUnknown, withOwnValue };
}

/**
 * The box itself; or, for a hidden node that prepares a weight, the node that shows that weight.
 * @param {number} box
 */
function boxToCountIn(box) {
  for (let hop = 0; hop < MAX_CONSTANT_HOPS; hop++) {
    if (boxes.tier[box] !== Tier.CONSTANT || isInShownTier(box)) break;
    const firstOutput = boxes.writes[box][0];
    box = consumers[firstOutput]?.[0] ?? box;
  }
  return box;
}

/**
 * The range of the finite totals other than 0, among the visible boxes that are closed or have their own.
 * @param {Heatmap["totals"]} totals
 * @param {Set<number>} withOwnValue
 */
function visibleRange(totals, withOwnValue) {
  let min = Infinity;
  let max = -Infinity;
  const { picture } = state;
  picture?.shown.forEach((box, slot) => {
    if (picture.isOpen[slot] && !withOwnValue.has(box)) return;
    const total = totals[box];
    if (!total || !Number.isFinite(total)) return;
    min = Math.min(min, total);
    max = Math.max(max, total);
  });
  return { min, max };
}

/**
 * Whether an overlay is chosen that colours this box: its total is known, and is not 0.
 * @param {number} box
 */
export function isOnRamp(box) {
  return Boolean(state.heatmap?.totals[box]);
}

/**
 * Where on the colour ramp a box lies, from 0 to 1. Only for a box that `isOnRamp`.
 * @param {Heatmap} heatmap
 * @param {number} box
 */
export function rampPosition({ totals, low, high, isLogarithmic }, box) {
  const total = totals[box] ?? NaN;
  let position;
  if (isLogarithmic) position = Math.log(total / low) / Math.log(high / low);
  else position = (total - low) / (high - low);
  if (Number.isNaN(position)) return 1; // the ramp has no length
  return Math.min(1, Math.max(0, position));
}

/**
 * A box's total as text, or its mark. `?` stands for what is unknown.
 * @param {Heatmap} heatmap
 * @param {number} box
 */
export function formatTotal({ totals, partlyUnknown, overlay }, box) {
  if (box in overlay.marks) return overlay.marks[box];
  const total = totals[box] ?? NaN;
  if (Number.isNaN(total)) return "?";
  const text = formatNumber(total, overlay.unit);
  if (partlyUnknown.has(box)) return `${text} + ?`;
  return text;
}

/**
 * A number in few digits: `0.1234`, the count `44.6k`, or `1.5 MB`.
 * @param {number} number
 * @param {Overlay["unit"]} unit
 */
export function formatNumber(number, unit) {
  if (!Number.isFinite(number)) return "∞";
  if (unit === "number") return formatDigits(number, 4);
  // The factor takes what rounds to 1000 on to the next prefix.
  const powerOfTen = Math.log10(Math.abs(number) * 1.0005);
  const prefix = Math.max(0, Math.min(SI_PREFIXES.length - 1, Math.floor(powerOfTen / 3)));
  const digits = formatDigits(number / 1000 ** prefix, 3);
  if (unit === "bytes") return `${digits} ${SI_PREFIXES[prefix]}B`;
  return digits + SI_PREFIXES[prefix];
}

/**
 * A number to so many significant digits, without trailing zeros.
 * @param {number} number
 * @param {number} precision
 */
function formatDigits(number, precision) {
  const rounded = Number(number.toPrecision(precision));
  if (Math.abs(rounded) >= 1e6) return rounded.toExponential(2);
  return String(rounded);
}
