// A result's scatter plot of some measure against a file's size.

import { byId, create } from "./dom.js";

/** @import { Chart } from "../scene.js" */

const WIDTH = 440;
const HEIGHT = 180;
const MARGIN = { left: 44, right: 12, top: 18, bottom: 26 };
const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB"];

/**
 * Fills in the page's figure for a chart.
 * @param {Chart} chart
 */
export function showChart({ title, points, limit, limit_label: limitLabel }) {
  const xTicks = ticksUpTo(Math.max(...points.map(([x]) => x)));
  const yTicks = ticksUpTo(Math.max(limit ?? 0, ...points.map(([, y]) => y)));
  const [right, bottom] = [WIDTH - MARGIN.right, HEIGHT - MARGIN.bottom];
  const xOf = (/** @type {number} */ x) => MARGIN.left + (x / Math.max(...xTicks)) * (right - MARGIN.left);
  const yOf = (/** @type {number} */ y) => bottom - (y / Math.max(...yTicks)) * (bottom - MARGIN.top);
  const lineAt = (/** @type {number} */ y) => ({ x1: MARGIN.left, x2: right, y1: yOf(y), y2: yOf(y) });

  const svg = shape("svg", { width: WIDTH, height: HEIGHT, role: "img", "aria-label": title });
  for (const y of yTicks) {
    svg.append(shape("line", { class: "grid", ...lineAt(y) }));
    svg.append(shape("text", { x: MARGIN.left - 6, y: yOf(y) + 4, "text-anchor": "end" }, short(y)));
  }
  for (const x of xTicks) {
    const anchor = xOf(x) > right - 20 ? "end" : "middle";
    svg.append(shape("text", { x: xOf(x), y: bottom + 18, "text-anchor": anchor }, sizeText(x)));
  }
  if (limit !== null) {
    svg.append(shape("line", { class: "limit", ...lineAt(limit) }));
    svg.append(shape("text", { x: MARGIN.left + 2, y: yOf(limit) - 4 }, limitLabel));
  }
  const namedLast = [...points].sort((a, b) => Number(Boolean(a[2])) - Number(Boolean(b[2])));
  /** @type {{x: number, y: number}[]} */
  const labelled = [];
  for (const [x, y, label] of namedLast) {
    const dot = shape("circle", { cx: xOf(x), cy: yOf(y), r: label ? 5 : 3, class: label ? "named" : "" });
    dot.append(shape("title", {}, `${label || "tried"}: ${short(y)} at ${sizeText(x)}`));
    svg.append(dot);
    if (!label) continue;
    const isAtRight = xOf(x) > right - 70;
    const place = {
      x: xOf(x) + (isAtRight ? -7 : 7),
      y: yOf(y) - 6,
      "text-anchor": isAtRight ? "end" : "start",
    };
    while (labelled.some((other) => Math.abs(other.x - place.x) < 70 && Math.abs(other.y - place.y) < 12)) {
      place.y -= 12;
    }
    labelled.push(place);
    svg.append(shape("text", { class: "named", ...place }, label));
  }
  byId("chart").replaceChildren(create("h2", title), svg);
  byId("chart").hidden = false;
}

/**
 * A new SVG element.
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {string} [text]
 */
function shape(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.textContent = text;
  return element;
}

/**
 * Up to five round numbers, from 0 to at least `largest`.
 * @param {number} largest
 */
function ticksUpTo(largest) {
  if (!(largest > 0)) return [0, 1];
  const power = 10 ** Math.floor(Math.log10(largest / 4));
  const step = power * ([1, 2, 5].find((factor) => 4 * factor * power >= largest) ?? 10);
  return Array.from({ length: Math.ceil(largest / step) + 1 }, (_, index) => index * step);
}

/** @param {number} number */
function short(number) {
  return String(Number(number.toPrecision(3)));
}

/** @param {number} bytes */
function sizeText(bytes) {
  if (!bytes) return "0";
  const unit = Math.min(BYTE_UNITS.length - 1, Math.floor(Math.log10(bytes) / 3));
  return `${short(bytes / 1000 ** unit)} ${BYTE_UNITS[unit]}`;
}
