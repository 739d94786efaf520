// A number for each node, rolled up to groups and turned into a share of the colour ramp.

import { boxes, count, readers } from "./scene.js";
import { isDrawn, state } from "./state.js";

/**
 * @typedef {object} Overlay As it arrives.
 * @property {string} name
 * @property {"sum" | "max"} rollup
 * @property {"count" | "bytes" | "number"} unit
 * @property {string} note
 * @property {Record<number, number | "Infinity" | null>} values
 * @property {Record<number, string>} remarks
 * @property {Record<number, string>} marks A word in place of the number.
 * @property {Record<string, number>} hues For those words.
 *
 * @typedef {object} Measure
 * @property {Overlay} overlay
 * @property {(number | undefined)[]} totals By box; NaN where nothing is known.
 * @property {Set<number>} partial Boxes with an unknown part.
 * @property {number} low The ends of the ramp, among the boxes in the picture.
 * @property {number} high
 * @property {boolean} isLogarithmic
 * @property {(box: number) => number | null} share
 */

/**
 * @param {Overlay} overlay
 * @returns {Measure}
 */
export function measureOf(overlay) {
  /** @type {Measure["totals"]} */
  const totals = new Array(count);
  const partial = new Set();
  /** @type {(box: number, figure: number) => void} */
  const add = (box, figure) => {
    const before = totals[box] ?? NaN;
    if (Number.isNaN(figure)) partial.add(box);
    if (Number.isNaN(before) || Number.isNaN(figure)) totals[box] = Number.isNaN(before) ? figure : before;
    else totals[box] = overlay.rollup === "max" ? Math.max(before, figure) : before + figure;
  };
  const own = new Set();
  for (const [key, figure] of Object.entries(overlay.values)) {
    let box = Number(key);
    // A hidden node that prepares a weight counts in the node that it is drawn inside.
    for (let hop = 0; hop < 8 && boxes.tier[box] === 2 && !isDrawn(box); hop++)
      box = readers[boxes.writes[box][0]]?.[0] ?? box;
    add(box, Number(figure ?? NaN));
    own.add(box);
  }
  for (let box = count - 1; box > 0; box--) {
    const [parent, figure] = [boxes.parent[box], totals[box]];
    if (figure === undefined || own.has(parent)) continue;
    add(parent, figure);
    if (partial.has(box)) partial.add(parent);
  }
  const figures = [...closedBoxes(), ...(state.picture?.shown.filter((box) => own.has(box)) ?? [])]
    .flatMap((box) => totals[box] ?? [])
    .filter((figure) => figure && Number.isFinite(figure));
  const [least, high] = [
    figures.reduce((a, b) => Math.min(a, b), Infinity),
    figures.reduce((a, b) => Math.max(a, b), -Infinity),
  ];
  const isLogarithmic = least > 0 && high > 100 * least;
  const low = isLogarithmic ? Math.max(least, high / 1e4) : Math.min(0, least);
  /** @type {Measure["share"]} */
  const share = (box) => {
    const figure = totals[box];
    if (!figure) return null;
    const part = isLogarithmic
      ? Math.log(figure / low) / Math.log(high / low)
      : (figure - low) / (high - low);
    return Number.isNaN(part) ? 1 : Math.min(1, Math.max(0.001, part));
  };
  return { overlay, totals, partial, low, high, isLogarithmic, share };
}

export function closedBoxes() {
  const { picture } = state;
  return picture ? picture.shown.filter((_, slot) => !picture.isOpen[slot]) : [];
}

/**
 * @param {number} figure
 * @param {Overlay["unit"]} unit
 */
export function formatNumber(figure, unit) {
  if (!Number.isFinite(figure)) return "∞";
  const step =
    unit === "number"
      ? 0
      : Math.max(0, Math.min(5, Math.floor(Math.log10(Math.abs(figure) * 1.0005 || 1) / 3)));
  const short = Number((figure / 1000 ** step).toPrecision(unit === "number" ? 4 : 3));
  const digits = Math.abs(short) >= 1e6 ? short.toExponential(2) : String(short);
  return digits + (unit === "bytes" ? ` ${" kMGTP"[step].trim()}B` : " kMGTP"[step].trim());
}

/**
 * @param {Measure} measure
 * @param {number} box
 */
export function formatFigure({ totals, partial, overlay }, box) {
  if (box in overlay.marks) return overlay.marks[box];
  const figure = totals[box] ?? NaN;
  return Number.isNaN(figure) ? "?" : formatNumber(figure, overlay.unit) + (partial.has(box) ? " + ?" : "");
}
