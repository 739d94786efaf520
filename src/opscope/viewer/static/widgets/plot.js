// An overlay's values along the graph, from the inputs on the left to the outputs on the right.

import { reveal } from "../actions.js";
import { colours, coloursForHue, rampColour } from "../canvas/theme.js";
import { formatTotal } from "../overlay.js";
import { fitRamp, OUTLIER } from "../ramp.js";
import { boxCount, boxes, isGroup, nameOf, Tier } from "../scene.js";
import { create, resetCanvas } from "./dom.js";

/** @import { Heatmap } from "../overlay.js" */

const WIDTH = 400;
/** It is also in style.css. */
const HEIGHT = 44;
const MAX_BARS = WIDTH / 2;
/** How many pixels to either side the pointer reaches. */
const POINTER_REACH = 4;

/**
 * A bar chart of the nodes' numbers, and the number at its top. Pointing at a bar names its node, and a click goes there.
 * @param {Heatmap} heatmap
 */
export function createPlot(heatmap) {
  const bars = chooseBars(heatmap);
  const canvas = /** @type {HTMLCanvasElement} */ (create("canvas.plot"));
  const magnitudes = bars.map((box) => magnitudeOf(heatmap, box)).filter(Boolean);
  const tallest = fitRamp(magnitudes, heatmap.overlay.unit === "error").high || 1;
  drawBars(resetCanvas(canvas, WIDTH, HEIGHT), heatmap, bars, tallest);
  /** @param {MouseEvent} event The canvas is stretched to the legend's width. */
  const boxUnder = (event) => barNear(heatmap, bars, (event.offsetX * WIDTH) / canvas.clientWidth);
  canvas.onpointermove = (event) => {
    const box = boxUnder(event);
    const total = heatmap.totals[box] === undefined ? "none" : formatTotal(heatmap, box);
    canvas.title = `${nameOf(box)}: ${total}`;
  };
  canvas.onclick = (event) => reveal([boxUnder(event)]);
  return { canvas, tallest };
}

/**
 * The box that each bar stands for. Where several nodes share a bar, it is the largest.
 * @param {Heatmap} heatmap
 */
function chooseBars(heatmap) {
  const nodes = [];
  for (let box = 0; box < boxCount; box++) {
    const isOrdinary = boxes.kind[box] === "node" && boxes.tier[box] === Tier.MAIN && !isGroup(box);
    if (isOrdinary || box in heatmap.overlay.values) nodes.push(box);
  }
  nodes.sort((a, b) => positionInMainGraph(a) - positionInMainGraph(b) || a - b);
  const barCount = Math.min(MAX_BARS, nodes.length);
  const bars = [];
  for (let bar = 0; bar < barCount; bar++) {
    const start = Math.floor((bar * nodes.length) / barCount);
    const end = Math.floor(((bar + 1) * nodes.length) / barCount);
    bars.push(largestOf(heatmap, nodes.slice(start, end)));
  }
  return bars;
}

/**
 * A node's position in the main graph. One inside a branch, loop or function has that of the outermost
 * control node or call, and a module has that of its first node.
 * @param {number} box
 */
function positionInMainGraph(box) {
  while (boxes.place[box] < 0 && isGroup(box)) box++; // a group's boxes follow it
  let position = -1;
  for (let outer = box; outer > 0; outer = boxes.parent[outer]) {
    if (boxes.place[outer] >= 0) position = boxes.place[outer];
  }
  return position;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Heatmap} heatmap
 * @param {number[]} bars
 * @param {number} tallest The magnitude that reaches the top.
 */
function drawBars(context, heatmap, bars, tallest) {
  const magnitudes = bars.map((box) => magnitudeOf(heatmap, box));
  const baseline = HEIGHT - 1;
  const pitch = WIDTH / bars.length;
  const barWidth = pitch > 4 ? pitch - 1 : pitch; // narrow bars have no room for a gap
  magnitudes.forEach((magnitude, bar) => {
    const share = Math.min(1, magnitude / tallest);
    if (share === 0) return;
    const height = Math.max(1, share * baseline);
    // Not the ramp's colours, which are for groups' totals too, and so on another scale.
    context.fillStyle = (heatmap.totals[bars[bar]] ?? 0) < 0 ? rampColour(-1) : colours().mutedText;
    if (magnitude > tallest) context.fillStyle = rampColour(OUTLIER);
    const { marks, hues } = heatmap.overlay;
    if (bars[bar] in marks) context.fillStyle = coloursForHue(hues[marks[bars[bar]]]).outline;
    context.fillRect(bar * pitch, baseline - height, barWidth, height);
  });
  context.fillStyle = colours().edge;
  context.fillRect(0, baseline, WIDTH, 1);
}

/**
 * The box of the tallest bar near `x`. A bar may be two pixels wide, which is too little to point at.
 * @param {Heatmap} heatmap
 * @param {number[]} bars
 * @param {number} x
 */
function barNear(heatmap, bars, x) {
  const pitch = WIDTH / bars.length;
  const first = Math.min(bars.length - 1, Math.max(0, Math.floor((x - POINTER_REACH) / pitch)));
  const last = Math.max(first, Math.floor((x + POINTER_REACH) / pitch));
  return largestOf(heatmap, bars.slice(first, last + 1));
}

/**
 * The first of these boxes that has the largest magnitude.
 * @param {Heatmap} heatmap
 * @param {number[]} candidates
 */
function largestOf(heatmap, candidates) {
  let largest = candidates[0];
  for (const box of candidates) {
    if (magnitudeOf(heatmap, box) > magnitudeOf(heatmap, largest)) largest = box;
  }
  return largest;
}

/**
 * The absolute value of a box's total, or 0 if it has none or that is unknown.
 * @param {Heatmap} heatmap
 * @param {number} box
 */
function magnitudeOf({ totals }, box) {
  return Math.abs(totals[box] || 0);
}
