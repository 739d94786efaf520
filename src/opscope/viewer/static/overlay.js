// An overlay's number for each node, rolled up to groups and mapped onto the colour ramp.

import { rampColour } from "./canvas/theme.js";
import { fitRamp, positionOn } from "./ramp.js";
import { ancestorsOf, boxCount, boxes, consumers, Tier } from "./scene.js";
import { isInShownTier, state } from "./state.js";

/** @import { Ramp } from "./ramp.js" */

/**
 * @typedef {"sum" | "max" | "mean"} Rollup How a group's number follows from those inside it.
 *
 * @typedef {object} Overlay The answer to the route `overlay/N`. Its records are by box.
 * @property {string} name
 * @property {Rollup} rollup Until the user chooses another.
 * @property {"count" | "bytes" | "ms" | "error" | "number"} unit
 * @property {string} note
 * @property {Record<number, number | "Infinity" | "-Infinity" | null>} values null is unknown.
 * @property {Record<number, string>} remarks Shown when the box is selected.
 * @property {Record<number, string[][]>} comparisons Likewise: what has changed, how it was, and how it is.
 * @property {Record<number, string>} marks In place of the number: a sign, a space and a word.
 * @property {Record<string, number>} hues The colour of each such mark.
 *
 * @typedef {object} Heatmap An overlay, fitted to the boxes in the present picture.
 * @property {Overlay} overlay
 * @property {Rollup} rollup
 * @property {(number | undefined)[]} totals By box; undefined where it has none, NaN where nothing is known.
 * @property {Set<number>} partlyUnknown The boxes whose total lacks an unknown part.
 * @property {Map<number, Map<string, number>>} marksInside By group, how many boxes in it have each mark.
 * @property {Ramp} ramp
 */

const MAX_CONSTANT_HOPS = 8;
const SI_PREFIXES = ["", "k", "M", "G", "T", "P"];

/**
 * Fits an overlay to the present picture. It has to be done again when that changes.
 * @param {Overlay} overlay
 * @param {Rollup} rollup
 * @returns {Heatmap}
 */
export function buildHeatmap(overlay, rollup) {
  const { totals, partlyUnknown, withOwnValue } = rollUp(overlay, rollup);
  const ramp = fitRamp(visibleTotals(totals, withOwnValue), overlay.unit === "error");
  return { overlay, rollup, totals, partlyUnknown, marksInside: countMarks(overlay), ramp };
}

/** @param {Overlay} overlay */
function countMarks({ marks }) {
  /** @type {Heatmap["marksInside"]} */
  const marksInside = new Map();
  for (const [box, mark] of Object.entries(marks)) {
    for (const group of ancestorsOf(Number(box))) {
      const counts = marksInside.get(group) ?? new Map();
      marksInside.set(group, counts.set(mark, (counts.get(mark) ?? 0) + 1));
    }
  }
  return marksInside;
}

/**
 * The total of each box. A group's own value, if it has one, stands for all that is inside it.
 * @param {Overlay} overlay
 * @param {Rollup} rollup
 */
function rollUp(overlay, rollup) {
  /** By box, how many values are in its total. */
  const counts = new Uint32Array(boxCount);
  /** @type {Heatmap["totals"]} */
  const totals = new Array(boxCount);
  /** @type {Set<number>} */
  const partlyUnknown = new Set();
  /** @type {Set<number>} */
  const withOwnValue = new Set();

  /**
   * @param {number} box
   * @param {number} number NaN if it is unknown.
   * @param {number} count How many values are in it.
   */
  function add(box, number, count) {
    const total = totals[box] ?? NaN;
    if (!Number.isNaN(number)) counts[box] += count;
    if (Number.isNaN(number)) {
      partlyUnknown.add(box);
      totals[box] = total;
    } else if (Number.isNaN(total)) {
      totals[box] = number;
    } else if (rollup === "max") {
      totals[box] = Math.max(total, number);
    } else {
      totals[box] = total + number;
    }
  }

  for (const [key, value] of Object.entries(overlay.values)) {
    const box = boxToCountIn(Number(key));
    add(box, Number(value ?? NaN), 1);
    withOwnValue.add(box);
  }
  for (let box = boxCount - 1; box > 0; box--) {
    const parent = boxes.parent[box];
    const total = totals[box];
    if (total === undefined || withOwnValue.has(parent)) continue;
    add(parent, total, counts[box]);
    if (partlyUnknown.has(box)) partlyUnknown.add(parent);
  }
  if (rollup === "mean") totals.forEach((total, box) => (totals[box] = total && total / counts[box]));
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
 * The known totals other than 0, of the visible boxes that are closed or have their own.
 * @param {Heatmap["totals"]} totals
 * @param {Set<number>} withOwnValue
 */
function visibleTotals(totals, withOwnValue) {
  const { picture } = state;
  const visible = picture?.shown.filter((box, slot) => !picture.isOpen[slot] || withOwnValue.has(box)) ?? [];
  return visible.map((box) => totals[box] ?? 0).filter(Boolean);
}

/**
 * Whether an overlay is chosen that colours this box: its total is known, and is not 0.
 * @param {number} box
 */
export function isOnRamp(box) {
  return Boolean(state.heatmap?.totals[box]);
}

/**
 * So many colours, from one end of a ramp to the other.
 * @param {Ramp} ramp
 * @param {number} count
 */
export function rampStops(ramp, count) {
  const [start, end] = ramp.low < 0 ? [-1, positionOn(ramp, ramp.high)] : [0, 1];
  return Array.from({ length: count }, (_, step) => rampColour(start + ((end - start) * step) / (count - 1)));
}

/**
 * A box's total as text, or its mark. `?` stands for what is unknown.
 * @param {Heatmap} heatmap
 * @param {number} box
 */
export function formatTotal({ totals, partlyUnknown, overlay, marksInside, rollup }, box) {
  if (box in overlay.marks) return overlay.marks[box];
  const marks = marksInside.get(box);
  if (marks) return [...marks].map(([mark, count]) => `${mark[0]}${count}`).join("  ");
  const total = totals[box] ?? NaN;
  if (Number.isNaN(total)) return "?";
  let text = formatNumber(total, overlay.unit);
  if (overlay.unit === "ms" && rollup === "sum" && box > 0 && totals[0]) {
    text += ` · ${((100 * total) / totals[0]).toFixed(1)}%`;
  }
  if (partlyUnknown.has(box)) return `${text} + ?`;
  return text;
}

/**
 * A number in few digits: `0.1234`, the count `44.6k`, or `1.5 MB`.
 * @param {number} number
 * @param {Overlay["unit"]} unit
 */
export function formatNumber(number, unit) {
  if (!Number.isFinite(number)) return number < 0 ? "-∞" : "∞";
  if (unit === "number") return formatDigits(number, 4);
  if (unit === "error") return formatDigits(number, 3);
  if (unit === "ms") return `${formatDigits(number, 3)} ms`;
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
  if (Math.abs(rounded) >= 1e6 || (rounded && Math.abs(rounded) < 1e-4)) return rounded.toExponential(2);
  return String(rounded);
}
