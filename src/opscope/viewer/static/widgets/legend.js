// Choosing an overlay, and its card: the colour ramp and the ranked list of nodes.

import { moveClearOfLegend, reveal } from "../actions.js";
import { camera } from "../camera.js";
import { coloursForHue, rampColour } from "../canvas/theme.js";
import { buildHeatmap, formatNumber, formatTotal } from "../overlay.js";
import { boxCount, isGroup, nameOf, pageData } from "../scene.js";
import { fetchAnswer } from "../server.js";
import { notify, state } from "../state.js";
import { byId, create, createButton, createName, hideToast, showError, showToast } from "./dom.js";
import { createPlot } from "./plot.js";

/** @import { Heatmap, Overlay } from "../overlay.js" */

const MAX_RANKED_ROWS = 30;
/** In a narrower window the card starts folded. */
const MIN_WINDOW_WIDTH = 900;

const card = byId("legend");
const menu = /** @type {HTMLSelectElement} */ (byId("overlay"));

/** Fills the menu of overlays. */
export function setUpLegend() {
  card.classList.toggle("folded", innerWidth < MIN_WINDOW_WIDTH);
  menu.append(...pageData.overlays.map((name, index) => new Option(name, String(index))));
  menu.onchange = () => {
    menu.blur(); // or it would keep the keys from the canvas
    chooseOverlay(Number(menu.value));
  };
}

/**
 * Fetches an overlay and colours the picture by it.
 * @param {number} index Into `pageData.overlays`, or -1 for the operators' own colours.
 */
export async function chooseOverlay(index) {
  menu.value = String(index);
  let overlay = null;
  if (index >= 0) {
    showToast(`Working out ${pageData.overlays[index]}…`);
    overlay = await fetchAnswer(`overlay/${index}`).catch(showError);
    if (menu.value !== String(index)) return; // the user has chosen another meanwhile
  }
  if (!overlay) {
    menu.value = "-1";
    state.heatmap = null;
    notify("colours");
    return;
  }
  hideToast();
  const wasCardHidden = !state.heatmap;
  state.heatmap = buildHeatmap(overlay);
  notify("colours");
  if (wasCardHidden) moveClearOfLegend(camera, { smooth: true });
}

/** Builds the card again for the chosen overlay, or hides it if there is none. */
export function showLegend() {
  const { heatmap } = state;
  card.hidden = !heatmap;
  if (!heatmap) return;
  const { overlay } = heatmap;
  const ranked = rankBoxes(heatmap);
  card.replaceChildren(createHeading(heatmap), create("p.quiet", overlay.note), createSwatches(overlay));
  const hasMarks = Object.keys(overlay.hues).length > 0;
  if (Number.isFinite(heatmap.high) && !hasMarks) card.append(createRamp(), createRampLabels(heatmap));
  if (ranked.length > 1) card.append(createPlot(heatmap), createAxisLabels(["inputs", "outputs"]));
  card.append(createRankedList(heatmap, ranked));
}

/**
 * The boxes with a number of their own other than 0, largest first.
 * @param {Heatmap} heatmap
 */
function rankBoxes({ totals, overlay }) {
  const ranked = [];
  for (let box = 0; box < boxCount; box++) {
    if (totals[box] && (!isGroup(box) || box in overlay.values)) ranked.push(box);
  }
  // The difference of two infinite totals is NaN.
  return ranked.sort((a, b) => (totals[b] ?? 0) - (totals[a] ?? 0) || 0);
}

/**
 * The overlay's name, the whole model's number, and the button that folds the card.
 * @param {Heatmap} heatmap
 */
function createHeading(heatmap) {
  const { overlay, totals } = heatmap;
  let summary = "";
  if (totals[0] !== undefined) {
    const word = overlay.rollup === "max" ? "largest" : "total";
    summary = `${word} ${formatTotal(heatmap, 0)}`;
  }
  const foldButton = createButton(".fold", () => card.classList.toggle("folded"), "▴");
  foldButton.title = "Fold or unfold this card";
  return create("div.spread", create("h2", overlay.name), create("span.quiet", summary), foldButton);
}

/**
 * For each kind of mark, how many boxes have it, on its colour: `2 changed`.
 * @param {Overlay} overlay
 */
function createSwatches({ marks, hues }) {
  const allMarks = Object.values(marks);
  const swatches = Object.entries(hues).map(([mark, hue]) => {
    const count = allMarks.filter((other) => other === mark).length;
    const word = mark.slice(2); // after the sign and the space
    const swatch = create("span", `${count} ${word}`);
    const { fill, outline } = coloursForHue(hue);
    swatch.style.background = fill;
    swatch.style.borderColor = outline;
    return swatch;
  });
  return create("div.swatches", ...swatches);
}

function createRamp() {
  const stops = [0, 0.25, 0.5, 0.75, 1].map(rampColour);
  const ramp = create("div.ramp");
  ramp.style.background = `linear-gradient(to right, ${stops.join(",")})`;
  return ramp;
}

/** @param {Heatmap} heatmap */
function createRampLabels({ overlay, low, high, isLogarithmic }) {
  const middle = isLogarithmic ? "log scale" : "";
  return createAxisLabels([formatNumber(low, overlay.unit), middle, formatNumber(high, overlay.unit)]);
}

/**
 * A line of small texts, spread from left to right.
 * @param {string[]} labels
 */
function createAxisLabels(labels) {
  return create("div.spread.quiet", ...labels.map((label) => create("span", label)));
}

/**
 * @param {Heatmap} heatmap
 * @param {number[]} ranked
 */
function createRankedList(heatmap, ranked) {
  const list = create("div.ranked");
  for (const box of ranked.slice(0, MAX_RANKED_ROWS)) {
    const total = create("b", formatTotal(heatmap, box));
    list.append(createButton(".row", () => reveal([box]), createName(nameOf(box)), total));
  }
  if (ranked.length === 0) list.append(create("p.quiet", "No node has any."));
  return list;
}
