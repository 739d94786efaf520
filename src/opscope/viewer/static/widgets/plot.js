// An overlay's values along the graph, from the inputs on the left to the outputs on the right.

import { reveal } from "../actions.js";
import { make } from "./dom.js";
import { formatFigure } from "../overlay.js";
import { boxes, children, nameOf } from "../scene.js";
import { colours, heat } from "../canvas/theme.js";

const [WIDTH, HEIGHT, MOST_BARS] = [270, 44, 135];

/** @param {import("../overlay.js").Measure} measure */
export function plotAlongGraph(measure) {
  const { totals, overlay } = measure;
  const nodes = boxes.kind
    .flatMap((kind, box) =>
      kind === "node" && (box in overlay.values || (!boxes.tier[box] && !children[box].length)) ? [box] : [],
    )
    .sort(inRunningOrder);
  const magnitude = (/** @type {number} */ box) => Math.abs(totals[box] || 0);
  // Where several nodes share a bar, it shows the largest.
  const barCount = Math.min(MOST_BARS, nodes.length);
  const bars = Array.from({ length: barCount }, (_, bar) =>
    nodes
      .slice(Math.floor((bar * nodes.length) / barCount), Math.floor(((bar + 1) * nodes.length) / barCount))
      .reduce((a, b) => (magnitude(b) > magnitude(a) ? b : a)),
  );
  const tallest = Math.max(0, ...bars.map(magnitude).filter(Number.isFinite)) || 1;

  const canvas = /** @type {HTMLCanvasElement} */ (make("canvas.plot"));
  [canvas.width, canvas.height] = [WIDTH * devicePixelRatio, HEIGHT * devicePixelRatio];
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  const step = WIDTH / barCount;
  bars.forEach((box, bar) => {
    const share = Math.min(1, magnitude(box) / tallest);
    const height = share && Math.max(1, share * (HEIGHT - 1));
    pen.fillStyle = heat(0.45 + 0.55 * share);
    pen.fillRect(bar * step, HEIGHT - 1 - height, step > 4 ? step - 1 : step, height);
  });
  pen.fillStyle = colours().edge;
  pen.fillRect(0, HEIGHT - 1, WIDTH, 1);

  /** A bar may be two pixels wide, so the pointer finds the tallest one nearby. @param {MouseEvent} event */
  const pointed = (event) => {
    const [from, to] = [-4, 4].map((reach) => Math.floor((event.offsetX + reach) / step));
    return bars
      .slice(Math.max(0, from), to + 1)
      .reduce(
        (a, b) => (magnitude(b) > magnitude(a) ? b : a),
        bars[Math.min(barCount - 1, Math.max(0, from))],
      );
  };
  canvas.onpointermove = (event) =>
    (canvas.title = `${nameOf(pointed(event))}: ${totals[pointed(event)] === undefined ? "none" : formatFigure(measure, pointed(event))}`);
  canvas.onclick = (event) => reveal([pointed(event)]);
  return canvas;
}

/**
 * A node inside a branch, loop or function runs at its holder's place.
 * @type {(a: number, b: number) => number}
 */
function inRunningOrder(a, b) {
  const outermost = (/** @type {number} */ box) => {
    let place = -1;
    for (; box > 0; box = boxes.parent[box]) if (boxes.place[box] >= 0) place = boxes.place[box];
    return place;
  };
  return outermost(a) - outermost(b) || a - b;
}
