// Starts the page, and keeps each part of it in step with the state.
//
// The root element's data attributes tell how far it is: `ready` after the first picture, `shapes` once the
// types have arrived, and `busy` during a layout.

import { expandAll, fitToWindow, resetView, toggleTier } from "./actions.js";
import { readAddress, writeAddress } from "./address.js";
import { camera } from "./camera.js";
import { drawPicture } from "./canvas/draw.js";
import { setUpGestures } from "./canvas/gestures.js";
import { setUpKeyboard } from "./canvas/keyboard.js";
import { drawMinimap, invalidateMinimap, setUpMinimap } from "./canvas/minimap.js";
import { isDark, setTheme } from "./canvas/theme.js";
import { buildHeatmap } from "./overlay.js";
import { edgeLabel } from "./picture.js";
import { boxes, pageData, Tier } from "./scene.js";
import { fetchAnswer } from "./server.js";
import { notify, state, subscribe } from "./state.js";
import { showChart } from "./widgets/chart.js";
import { byId, create, showError } from "./widgets/dom.js";
import { setUpLegend, showLegend } from "./widgets/legend.js";
import { showPanel } from "./widgets/panel.js";
import { setUpSearch } from "./widgets/search.js";

/** @import { Change } from "./state.js" */

const MAX_SYMBOL_LINES = 5;

const root = document.documentElement;
const canvas = /** @type {HTMLCanvasElement} */ (byId("canvas"));
const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { alpha: false }));
const tierButtons = new Map([
  [Tier.SHAPE, byId("shapes")],
  [Tier.CONSTANT, byId("constants")],
]);
/** The id of the animation frame that will repaint the canvas, or 0. */
let pendingFrame = 0;

function paint() {
  cancelAnimationFrame(pendingFrame);
  pendingFrame = 0;
  if (!state.picture) return;
  drawPicture(context, state.picture);
  drawMinimap(state.picture);
}

function resizeCanvas() {
  camera.width = canvas.clientWidth;
  camera.height = canvas.clientHeight;
  canvas.width = camera.width * devicePixelRatio;
  canvas.height = camera.height * devicePixelRatio;
  paint();
}

/** Spells out, in the footer, the letters that the picture's shapes use. */
function showSymbols() {
  const { types, picture } = state;
  if (!types || !picture) return;
  const labels = new Set(picture.outputs.map(edgeLabel));
  const usedWords = new Set([...labels].flatMap((label) => label.split(/\W+/)));
  const lines = types.legend.filter((line) => usedWords.has(line.split(" ")[0]));
  byId("symbols").textContent = lines.slice(0, MAX_SYMBOL_LINES).join("\n");
  byId("symbols").title = lines.join("\n");
}

/**
 * Brings up to date the parts of the page that a change bears on.
 * @param {Change} change
 */
function update(change) {
  if (!pendingFrame) pendingFrame = requestAnimationFrame(paint);
  if (change === "canvas") return;
  if (change === "picture" && state.heatmap) state.heatmap = buildHeatmap(state.heatmap.overlay);
  if (change === "picture" || change === "colours") {
    invalidateMinimap();
    showLegend();
    for (const [tier, button] of tierButtons) button.ariaPressed = String(state.isTierShown[tier]);
  }
  if (change === "picture" || change === "types") showSymbols();
  if (change === "selection" || change === "colours") writeAddress();
  showPanel();
}

function setUpButtons() {
  for (const [tier, button] of tierButtons) {
    button.hidden = !boxes.tier.includes(tier);
    button.onclick = () => toggleTier(tier);
  }
  byId("expand").onclick = expandAll;
  byId("reset").onclick = resetView;
  byId("fit").onclick = () => fitToWindow({ smooth: true });
  byId("theme").onclick = () => {
    setTheme(!isDark());
    notify("colours");
  };
}

function showModelSummary() {
  const { title, facts, warnings } = pageData.scene;
  document.title = `${title} · opscope`;
  byId("title").textContent = title;
  byId("facts").textContent = facts;
  byId("warnings").append(...warnings.map((warning) => create("p", warning)));
}

subscribe(update);
setUpGestures();
setUpKeyboard();
setUpLegend();
setUpMinimap();
setUpSearch();
setUpButtons();
showModelSummary();
if (pageData.chart) showChart(pageData.chart);
addEventListener("hashchange", readAddress);
new ResizeObserver(resizeCanvas).observe(canvas);
setTheme();
resizeCanvas();

await resetView();
await readAddress();
paint();
root.dataset.ready = "true";

// Shape inference is slow, so the first picture does not wait for it.
fetchAnswer("types").then((types) => {
  state.types = types;
  notify("types");
  root.dataset.shapes = "true";
}, showError);
