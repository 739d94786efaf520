// Starts the page, and keeps each part of it in step with the state.

import { expandAll, fit, refresh, resetView, reveal, select } from "./actions.js";
import { camera } from "./camera.js";
import { complain, element, make } from "./widgets/dom.js";
import { drawPicture } from "./canvas/draw.js";
import {} from "./canvas/gestures.js";
import { chooseOverlay, showLegend } from "./widgets/legend.js";
import { drawMinimap, forgetMinimap } from "./canvas/minimap.js";
import { measureOf } from "./overlay.js";
import { showPanel } from "./widgets/panel.js";
import { flowLabel } from "./picture.js";
import { ask, boxes, count, given } from "./scene.js";
import {} from "./widgets/search.js";
import { changed, listeners, state } from "./state.js";
import { isDark, setTheme } from "./canvas/theme.js";

const root = document.documentElement;
const canvas = /** @type {HTMLCanvasElement} */ (element("canvas"));
const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { alpha: false }));
const TIER_BUTTONS = ["", "shapes", "constants"];
let frameRequest = 0;

function paint() {
  cancelAnimationFrame(frameRequest);
  frameRequest = 0;
  if (!state.picture) return;
  drawPicture(pen, state.picture);
  drawMinimap();
}

function resize() {
  [camera.width, camera.height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [camera.width * devicePixelRatio, camera.height * devicePixelRatio];
  paint();
}

/** Spells out the letters that the picture's shapes use. */
function explainSymbols() {
  const { types, picture } = state;
  if (!types || !picture) return;
  const shapes = new Set(picture.carries.map(flowLabel));
  const used = new Set([...shapes].flatMap((shape) => shape.split(/\W+/)));
  const legend = types.legend.filter((line) => used.has(line.split(" ")[0]));
  element("symbols").textContent = legend.slice(0, 5).join("\n");
  element("symbols").title = legend.join("\n");
}

/** The selection by name where that is enough, so that a link outlives small changes to the model. */
function writeAddress() {
  const address = new URLSearchParams();
  for (const box of [...state.selected].slice(0, 200)) {
    if (boxes.name[box] && boxes.name.indexOf(boxes.name[box]) === box)
      address.append("select", boxes.name[box]);
    else address.append("box", String(box));
  }
  if (state.measure) address.set("overlay", state.measure.overlay.name);
  try {
    history.replaceState(null, "", `#${address}`);
  } catch {
    // A notebook's frame has no address.
  }
}

async function readAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  const named = address.getAll("select").map((name) => boxes.name.indexOf(name));
  const chosen = [...named, ...address.getAll("box").map(Number)].filter(
    (box) => Number.isInteger(box) && box > 0 && box < count,
  );
  const overlay = address.has("overlay")
    ? given.overlays.indexOf(address.get("overlay") ?? "")
    : given.firstOverlay;
  if (!location.hash && !root.dataset.ready) {
    for (let box of given.focus) while ((box = boxes.parent[box]) > 0) state.open.add(box);
    chosen.push(...given.focus.slice(0, 1));
  }
  if (chosen.length) await reveal(chosen, false);
  else if (state.selected.size) select([]);
  if (overlay >= 0) chooseOverlay(overlay);
}

listeners.push((change) => {
  frameRequest ||= requestAnimationFrame(paint);
  if (change === "look") return;
  if (change === "picture" && state.measure) state.measure = measureOf(state.measure.overlay);
  if (change === "picture" || change === "measure") {
    forgetMinimap();
    showLegend();
    state.tiers.forEach((isOn, tier) => tier && (element(TIER_BUTTONS[tier]).ariaPressed = String(isOn)));
  }
  if (change === "picture" || change === "types") explainSymbols();
  if (change === "selection" || change === "measure") writeAddress();
  showPanel();
});

for (const tier of [1, 2]) {
  const toggle = element(TIER_BUTTONS[tier]);
  toggle.hidden = !boxes.tier.includes(tier);
  toggle.onclick = () => {
    state.tiers[tier] = !state.tiers[tier];
    select([...state.selected].filter((box) => state.tiers[boxes.tier[box]]));
    refresh();
  };
}
element("expand").onclick = expandAll;
element("reset").onclick = resetView;
element("fit").onclick = () => fit(0, true);
element("theme").onclick = () => {
  setTheme(!isDark());
  changed("measure");
};
document.title = `${given.scene.title} · opscope`;
element("title").textContent = given.scene.title;
element("facts").textContent = given.scene.facts;
element("warnings").append(...given.scene.warnings.map((warning) => make("p", warning)));
addEventListener("hashchange", readAddress);
new ResizeObserver(resize).observe(canvas);
setTheme();
resize();

await resetView();
await readAddress();
paint();
root.dataset.ready = "true";

ask("types").then((types) => {
  state.types = types;
  changed("types");
  root.dataset.shapes = "true";
}, complain);
