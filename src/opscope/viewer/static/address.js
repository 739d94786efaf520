// The user's place in the URL's fragment, so that Back, Forward, a reload and a link all lead there.

import { relayout, resetView, reveal, openAncestors, select } from "./actions.js";
import { camera, destination, moveTo, toPicture } from "./camera.js";
import { boxCount, boxes, children, isGroup, pageData } from "./scene.js";
import { state } from "./state.js";
import { chooseOverlay } from "./widgets/legend.js";

/** @import { Rollup } from "./overlay.js" */

const MAX_BOXES_IN_ADDRESS = 200;
/** Browsers limit how often the address may change, so it waits for the camera to rest. */
const CAMERA_DELAY_MS = 80;
const ROLLUPS = /** @type {const} */ (["sum", "max", "mean"]);

const root = document.documentElement;
const groups = [...children.keys()].filter((box) => box === 0 || isGroup(box));
/** The address without the camera, as it was last written. null while the page is being put in its place. */
let lastPlace = /** @type {string | null} */ (null);
let timer = 0;
/** How often the address has been read. A reading gives up when a later one has begun. */
let readings = 0;
let writtenDestination = destination;

/**
 * Has the address written soon. A new place is a new entry in the history; a move of the camera is not.
 * @param {boolean} isOnlyCamera
 */
export function updateAddress(isOnlyCamera) {
  // Where an animation ends is written at its start, as the user may go back before the camera rests.
  const isNewDestination = destination !== null && destination !== writtenDestination;
  writtenDestination = destination;
  if (!isOnlyCamera || isNewDestination) {
    queueMicrotask(writeAddress); // once all that one action changes has been changed
    return;
  }
  clearTimeout(timer);
  timer = setTimeout(writeAddress, CAMERA_DELAY_MS);
}

function writeAddress() {
  if (lastPlace === null || root.dataset.busy) return;
  const place = describePlace();
  const transform = destination ?? camera;
  const { x, y } = toPicture(camera.width / 2, camera.height / 2, transform);
  const address = `#${place}&at=${x.toFixed(1)},${y.toFixed(1)},${transform.scale.toPrecision(5)}`;
  try {
    if (place === lastPlace) history.replaceState(null, "", address);
    else history.pushState(null, "", address);
  } catch {
    // A notebook's frame has no address.
  }
  lastPlace = place;
}

/** A box goes by name where it can, so that a link outlives small changes. */
function describePlace() {
  const parameters = new URLSearchParams();
  for (const box of [...state.selected].slice(0, MAX_BOXES_IN_ADDRESS)) {
    const name = boxes.name[box];
    if (name && boxes.name.indexOf(name) === box) parameters.append("select", name);
    else parameters.append("box", String(box));
  }
  parameters.set("overlay", state.heatmap?.overlay.name ?? "");
  if (state.heatmap) parameters.set("groups", state.heatmap.rollup);
  parameters.set("open", runLengths(groups.map((group) => state.openGroups.has(group))).join("."));
  parameters.set("tiers", state.isTierShown.map(Number).join(""));
  return String(parameters);
}

/**
 * The lengths of the runs of false and of true, in turn.
 * @param {boolean[]} flags
 */
function runLengths(flags) {
  const lengths = [0];
  for (const flag of flags) {
    if (flag === (lengths.length % 2 === 1)) lengths.push(0);
    lengths[lengths.length - 1]++;
  }
  return lengths;
}

/**
 * The groups that run lengths mark as open. null if they are not for this model.
 * @param {string} text
 */
function groupsFrom(text) {
  const lengths = text.split(".").map(Number);
  if (lengths.reduce((a, b) => a + b) !== groups.length) return null;
  const open = new Set([0]);
  let start = 0;
  lengths.forEach((length, run) => {
    if (run % 2 === 1) groups.slice(start, start + length).forEach((group) => open.add(group));
    start += length;
  });
  return open;
}

/** Shows what the URL names. Without a fragment that is the first screen, or a result's focus. */
export async function readAddress() {
  const reading = ++readings;
  lastPlace = null;
  const parameters = new URLSearchParams(location.hash.slice(1));
  const overlayName = parameters.get("overlay");
  const overlay = overlayName === null ? pageData.firstOverlay : pageData.overlays.indexOf(overlayName);
  /** @type {Rollup | undefined} */
  const rollup = ROLLUPS.find((name) => name === parameters.get("groups"));
  // It comes first, as its legend takes room from the picture. But one that runs the model is not waited for.
  const isChosen = chooseOverlay(overlay, rollup);
  if (overlay <= pageData.firstOverlay || root.dataset.ready) await isChosen;
  if (reading !== readings) return;

  const hasArrived = await showPlace(parameters);
  isChosen.then(() => {
    if (reading !== readings) return;
    // One who has gone elsewhere meanwhile gets a new entry in the history, and this one stays as it is.
    lastPlace = hasArrived ? describePlace() : "";
    writeAddress();
  });
}

/**
 * Resolves to false if the layout is cancelled. The address's position means nothing in another picture.
 * @param {URLSearchParams} parameters
 */
async function showPlace(parameters) {
  const byName = parameters.getAll("select").map((name) => boxes.name.indexOf(name));
  const byNumber = parameters.getAll("box").map(Number);
  const selection = [...byName, ...byNumber].filter(
    (box) => Number.isInteger(box) && box > 0 && box < boxCount,
  );
  const open = groupsFrom(parameters.get("open") ?? "");
  const [x, y, scale] = (parameters.get("at") ?? "").split(",").map(Number);
  const isWholePlace = open && scale > 0 && Number.isFinite(x + y + scale);
  if (!isWholePlace) return showFirstScreen(location.hash ? selection : pageData.focus, !location.hash);

  state.openGroups = open;
  state.isTierShown = state.isTierShown.map((_, tier) => !tier || parameters.get("tiers")?.[tier] === "1");
  if (!(await relayout())) return false;
  select(selection);
  moveTo({ x: camera.width / 2 - x * scale, y: camera.height / 2 - y * scale, scale });
  return true;
}

/**
 * Resolves to false if a layout is cancelled.
 * @param {number[]} focus The boxes to open at.
 * @param {boolean} selectsOnlyFirst
 */
async function showFirstScreen(focus, selectsOnlyFirst) {
  if (!(await resetView())) return false;
  if (focus.length === 0) return true;
  focus.forEach(openAncestors);
  return reveal(selectsOnlyFirst ? focus.slice(0, 1) : focus, { smooth: false });
}
