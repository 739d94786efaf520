// Choosing an overlay, and its card: the colour ramp and the ranked list of nodes.

import { reveal } from "../actions.js";
import { markKey } from "../canvas/appearance.js";
import { rampColour } from "../canvas/theme.js";
import { buildHeatmap, formatNumber, formatTotal, rampStops } from "../overlay.js";
import { OUTLIER } from "../ramp.js";
import { boxCount, isGroup, nameOf, pageData } from "../scene.js";
import { fetchAnswer } from "../server.js";
import { notify, state } from "../state.js";
import { byId, create, createButton, createName, hideToast, showError, showToast } from "./dom.js";
import { createPlot } from "./plot.js";

/** @import { Heatmap, Rollup } from "../overlay.js" */

/** The ranked list grows by this many rows whenever it is scrolled to its end. */
const ROWS_AT_A_TIME = 100;
/** @type {Record<Rollup, string>} */
const ROLLUP_WORDS = { sum: "total", max: "largest", mean: "mean" };

const card = byId("legend");
const menu = /** @type {HTMLSelectElement} */ (byId("overlay"));
/** The list is kept while the overlay is the same, and with it its scroll position. */
let rankedList = { heatmap: /** @type {Heatmap | null} */ (null), element: create("div") };

/** Fills the menu of overlays. */
export function setUpLegend() {
  menu.append(...pageData.overlays.map((name, index) => new Option(name, String(index))));
  menu.onchange = () => {
    byId("canvas").focus(); // or it would keep the keys from the canvas
    chooseOverlay(Number(menu.value));
  };
}

/**
 * Fetches an overlay and colours the picture by it.
 * @param {number} index Into `pageData.overlays`, or -1 for the operators' own colours.
 * @param {Rollup} [rollup] By default the overlay's own.
 */
export async function chooseOverlay(index, rollup) {
  menu.value = String(index);
  let overlay = null;
  if (state.heatmap && state.heatmap.overlay.name === pageData.overlays[index]) {
    overlay = state.heatmap.overlay;
  } else if (index >= 0) {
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
  state.heatmap = buildHeatmap(overlay, rollup ?? overlay.rollup);
  notify("colours");
}

/** Builds the card again for the chosen overlay, or hides it if there is none. */
export function showLegend() {
  const { heatmap } = state;
  card.hidden = !heatmap;
  if (!heatmap) return;
  const { overlay } = heatmap;
  const hasMarks = Object.keys(overlay.hues).length > 0;
  const { scrollTop } = rankedList.element;
  const isSameList = rankedList.heatmap?.overlay === overlay && rankedList.heatmap.rollup === heatmap.rollup;
  if (!isSameList) rankedList = { heatmap, element: createRankedList(heatmap) };
  const key = create("div.key", ...(hasMarks ? [createSwatches(heatmap)] : createRamp(heatmap)));
  card.replaceChildren(createHeading(heatmap), create("p.quiet", overlay.note), key);
  if (rankedList.element.childElementCount > 1) {
    const { canvas, tallest } = createPlot(heatmap);
    const scale = hasMarks ? "" : `each node, up to ${formatNumber(tallest, overlay.unit)}`;
    card.append(canvas, createAxisLabels(["inputs", scale, "outputs"]));
  }
  card.append(rankedList.element);
  if (isSameList) rankedList.element.scrollTop = scrollTop;
}

/**
 * The boxes with a number of their own other than 0, by magnitude.
 * @param {Heatmap} heatmap
 */
function rankBoxes({ totals, overlay }) {
  const ranked = [];
  for (let box = 0; box < boxCount; box++) {
    if (totals[box] && (!isGroup(box) || box in overlay.values)) ranked.push(box);
  }
  // The difference of two infinite totals is NaN.
  return ranked.sort((a, b) => Math.abs(totals[b] ?? 0) - Math.abs(totals[a] ?? 0) || 0);
}

/**
 * The overlay's name, the whole model's number, and the button that folds the card.
 * @param {Heatmap} heatmap
 */
function createHeading(heatmap) {
  const { overlay, totals } = heatmap;
  const heading = create("div.spread", create("h2", overlay.name));
  if (totals[0] !== undefined && Object.keys(overlay.hues).length === 0) {
    const choice = /** @type {HTMLSelectElement} */ (create("select"));
    choice.append(...Object.entries(ROLLUP_WORDS).map(([rollup, word]) => new Option(word, rollup)));
    choice.value = heatmap.rollup;
    choice.title = choice.ariaLabel = "What a group shows of the values inside it";
    choice.onchange = () => {
      byId("canvas").focus();
      chooseOverlay(Number(menu.value), /** @type {Rollup} */ (choice.value));
    };
    heading.append(choice, create("b.total", formatTotal(heatmap, 0)));
  }
  const foldButton = createButton(".fold", () => card.classList.toggle("folded"), "▾");
  foldButton.title = "Fold or unfold this legend";
  heading.append(foldButton);
  return heading;
}

/** @param {Heatmap} heatmap */
function createSwatches(heatmap) {
  const swatches = markKey(heatmap).map(([label, { fill, outline }]) => {
    const swatch = create("span", label);
    swatch.style.background = fill;
    swatch.style.borderColor = outline;
    return swatch;
  });
  return create("div.swatches", ...swatches);
}

/**
 * The ramp with its labels, and the colour of what lies beyond it.
 * @param {Heatmap} heatmap
 */
function createRamp({ overlay, ramp }) {
  const parts = [];
  if (Number.isFinite(ramp.high)) {
    const bar = create("div.ramp");
    bar.style.background = `linear-gradient(to right, ${rampStops(ramp, 9).join(",")})`;
    const [low, high] = [ramp.low, ramp.high].map((number) => formatNumber(number, overlay.unit));
    const middle = ramp.low < 0 && ramp.high > 0 ? "0" : "";
    parts.push(bar, createAxisLabels([low, ramp.isLogarithmic ? "log scale" : middle, high]));
  }
  if (ramp.hasOutliers) {
    const swatch = create("span", "far beyond the others");
    swatch.style.background = swatch.style.borderColor = rampColour(OUTLIER);
    parts.push(create("div.swatches.outliers", swatch));
  }
  return parts;
}

/**
 * A line of small texts, spread from left to right.
 * @param {string[]} labels
 */
function createAxisLabels(labels) {
  return create("div.spread.quiet", ...labels.map((label) => create("span", label)));
}

/** @param {Heatmap} heatmap */
function createRankedList(heatmap) {
  const ranked = rankBoxes(heatmap);
  const list = create("div.ranked");
  if (ranked.length === 0) list.append(create("p.quiet", "No node has any."));

  function addRows() {
    for (const box of ranked.splice(0, ROWS_AT_A_TIME)) {
      const total = create("b", formatTotal(heatmap, box));
      list.append(createButton(".row", () => reveal([box]), createName(nameOf(box)), total));
    }
  }

  addRows();
  list.onscroll = () => {
    if (list.scrollTop + 2 * list.clientHeight > list.scrollHeight) addRows();
  };
  return list;
}
