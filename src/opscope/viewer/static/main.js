// Starts the page, and keeps each part of it in step with the state.
//
// The root element's data attributes tell how far it is: `ready` after the first picture, `shapes` once the
// types have arrived, and `busy` during a layout.

import { expandAll, fitToWindow, resetView, toggleTier } from "./actions.js";
import { readAddress, updateAddress } from "./address.js";
import { camera, pan } from "./camera.js";
import { drawPicture } from "./canvas/draw.js";
import { setUpGestures } from "./canvas/gestures.js";
import { setUpKeyboard } from "./canvas/keyboard.js";
import { drawMinimap, invalidateMinimap, setUpMinimap } from "./canvas/minimap.js";
import { colours, isDark, setTheme } from "./canvas/theme.js";
import { exportPicture } from "./export/slide.js";
import { buildHeatmap } from "./overlay.js";
import { edgeLabel } from "./picture.js";
import { boxes, pageData, Tier } from "./scene.js";
import { fetchAnswer } from "./server.js";
import { notify, state, subscribe } from "./state.js";
import { showChart } from "./widgets/chart.js";
import { byId, create, showError } from "./widgets/dom.js";
import { setUpLegend, showLegend } from "./widgets/legend.js";
import { showPanel } from "./widgets/panel.js";
import { showReport } from "./widgets/report.js";
import { setUpSearch } from "./widgets/search.js";

/** @import { Change } from "./state.js" */

const MIN_WIDTH_FOR_SIDEBAR = 700;

const root = document.documentElement;
const canvas = /** @type {HTMLCanvasElement} */ (byId("canvas"));
const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { alpha: false }));
const tierButtons = new Map([
  [Tier.SHAPE, byId("shapes")],
  [Tier.CONSTANT, byId("constants")],
]);
/** The id of the animation frame that will repaint the canvas, or 0. */
let pendingFrame = 0;
let canvasLeft = 0;
let isSidebarPutAway = !pageData.report && innerWidth < MIN_WIDTH_FOR_SIDEBAR;

function paint() {
  cancelAnimationFrame(pendingFrame);
  pendingFrame = 0;
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  if (!state.picture) {
    context.fillStyle = colours().background; // an opaque canvas starts out black
    context.fillRect(0, 0, camera.width, camera.height);
    return;
  }
  drawPicture(context, state.picture);
  drawMinimap(state.picture);
}

/** Fits the canvas to the room that the sidebar and the panel leave it. The picture stays where it is. */
function resizeCanvas() {
  const { left } = canvas.getBoundingClientRect();
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  if (width === camera.width && height === camera.height && left === canvasLeft) return;
  camera.x += canvasLeft - left;
  canvasLeft = left;
  Object.assign(camera, { width, height });
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  paint();
}

/** Shows the sidebar if it has anything to say, and the user has not put it away. */
function showSidebar() {
  const hasContent = Boolean(pageData.report || state.heatmap || byId("warnings").firstChild);
  byId("sidebar-toggle").hidden = !hasContent;
  byId("sidebar").hidden = !hasContent || isSidebarPutAway;
  const oldWidth = camera.width;
  const oldLeft = canvasLeft;
  resizeCanvas();
  if (camera.width !== oldWidth) pan(canvasLeft - oldLeft + (camera.width - oldWidth) / 2, 0); // keep the centre
}

/** Spells out, in the footer, the letters that the picture's shapes use. */
function showSymbols() {
  const { types, picture } = state;
  if (!types || !picture) return;
  const labels = new Set(picture.outputs.map(edgeLabel));
  const usedWords = new Set([...labels].flatMap((label) => label.split(/\W+/)));
  const lines = types.legend.filter((line) => usedWords.has(line.split(" ")[0]));
  byId("symbols").textContent = lines.join("  ·  ");
  byId("symbols").title = lines.join("\n");
}

/**
 * Brings up to date the parts of the page that a change bears on.
 * @param {Change} change
 */
function update(change) {
  if (!pendingFrame) pendingFrame = requestAnimationFrame(paint);
  if (change !== "types") updateAddress(change === "canvas");
  if (change === "canvas") return;
  if (change === "picture" && state.heatmap) {
    state.heatmap = buildHeatmap(state.heatmap.overlay, state.heatmap.rollup);
  }
  if (change === "picture" || change === "colours") {
    invalidateMinimap();
    showLegend();
    showSidebar();
    for (const [tier, button] of tierButtons) button.ariaPressed = String(state.isTierShown[tier]);
  }
  if (change === "picture" || change === "types") showSymbols();
  showPanel();
  resizeCanvas();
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
  byId("sidebar-toggle").onclick = () => {
    isSidebarPutAway = !isSidebarPutAway;
    showSidebar();
  };
  for (const kind of /** @type {const} */ (["svg", "png"])) {
    byId(`export-${kind}`).onclick = () => {
      byId("formats").hidePopover();
      exportPicture(kind);
    };
  }
  // After a click, the keys are for the graph again. One who came by the keyboard stays on the button.
  document.querySelector("nav")?.addEventListener("click", (event) => {
    if (event.detail > 0 && event.target instanceof HTMLButtonElement) canvas.focus();
  });
  for (const dialog of document.querySelectorAll("[popover]")) {
    dialog.addEventListener("toggle", (event) => {
      if (/** @type {ToggleEvent} */ (event).newState === "closed") canvas.focus();
    });
  }
}

function showModelSummary() {
  const { facts, warnings } = pageData.scene;
  const title = pageData.report?.subject || pageData.scene.title;
  document.title = `${title} · opscope`;
  byId("title").textContent = byId("title").title = title;
  byId("title").parentElement?.classList.toggle("stacked", Boolean(pageData.report?.subject));
  byId("facts").textContent = facts;
  const allWarnings = new Set([...warnings, ...(pageData.report?.warnings ?? [])]);
  byId("sidebar").classList.toggle("wide", Boolean(pageData.report));
  byId("warnings").append(...[...allWarnings].map((warning) => create("p", warning)));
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
if (pageData.report) showReport(pageData.report);
addEventListener("popstate", readAddress);
new ResizeObserver(resizeCanvas).observe(canvas);
setTheme();
showSidebar();

await readAddress();
// A report that needs the room leaves the legend only its colours.
if (pageData.report && byId("findings").scrollHeight > byId("findings").clientHeight) {
  byId("legend").classList.add("folded");
}
paint();
root.dataset.ready = "true";

// Shape inference is slow, so the first picture does not wait for it.
fetchAnswer("types").then((types) => {
  state.types = types;
  notify("types");
  root.dataset.shapes = "true";
}, showError);
