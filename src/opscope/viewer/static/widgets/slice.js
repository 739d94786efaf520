// The selection as a model of its own: a download, or the command that cuts it.

import { ancestorsOf, boxes, isGroup, pageData, Tier, values, withDescendants } from "../scene.js";
import { fetchRoute } from "../server.js";
import { state } from "../state.js";
import { saveFile, showError, showToast } from "./dom.js";

/** How long a chain of shape arithmetic is followed. */
const MAX_SHAPE_DEPTH = 40;
/** A name that opscope reads as that name and nothing else: not as a glob, an id or a flag. */
const LITERAL_NAME = /^[\w/][\w ./:-]*$/;
/** A word that the shell reads without quotes. */
const SAFE_SHELL_WORD = /^[\w./-]+$/;

/** The selected nodes' boxes, with the hidden shape arithmetic that can be done from what they read. */
export function sliceBoxes() {
  const selected = withDescendants(state.selected);
  const shapeBoxesFor = shapeArithmeticFinder(availableValues(selected));
  const all = new Set(selected);
  for (const box of selected) {
    for (const value of boxes.reads[box]) {
      for (const shapeBox of shapeBoxesFor(value) ?? []) all.add(shapeBox);
    }
  }
  return [...all].filter((box) => boxes.node[box] >= 0);
}

/**
 * The values that a slice of these boxes has anyway: those that they read or write, but for the results of
 * arithmetic on shapes and constants.
 * @param {Set<number>} selected
 */
function availableValues(selected) {
  /** @type {Set<number>} */
  const available = new Set();
  for (const box of selected) {
    for (const value of [...boxes.reads[box], ...boxes.writes[box]]) {
      const producer = values.producer[value];
      if (producer < 0 || boxes.tier[producer] === Tier.MAIN) available.add(value);
    }
  }
  return available;
}

/**
 * A function that lists the boxes of shape arithmetic that compute a value from these values and constants.
 * It returns null if the value needs more than that.
 * @param {Set<number>} available
 */
function shapeArithmeticFinder(available) {
  /** @type {Map<number, number[] | null>} */
  const resultByProducer = new Map();

  /**
   * @param {number} value
   * @returns {number[] | null}
   */
  function shapeBoxesFor(value, depth = 0) {
    const producer = values.producer[value];
    if (producer < 0 || available.has(value) || boxes.tier[producer] === Tier.CONSTANT) return [];
    if (boxes.tier[producer] === Tier.MAIN || depth > MAX_SHAPE_DEPTH) return null;
    if (!resultByProducer.has(producer)) {
      resultByProducer.set(producer, null); // which also ends a cycle
      const byOperand = boxes.reads[producer].map((operand) => shapeBoxesFor(operand, depth + 1));
      if (byOperand.every((result) => result !== null)) {
        resultByProducer.set(producer, [...new Set([producer, ...byOperand.flat()])]);
      }
    }
    return resultByProducer.get(producer) ?? null;
  }

  return shapeBoxesFor;
}

/** The `opscope extract` command line that saves the selection. */
export function extractCommand() {
  let path = pageData.scene.path ?? "model.onnx";
  if (path.startsWith("-")) path = `./${path}`; // or it would be read as a flag
  const selection = [...state.selected];
  let selector;
  if (selection.every(isNamedModule)) selector = ["--module", ...selection.map((box) => boxes.name[box])];
  else selector = ["--nodes", ...nodeArguments(sliceBoxes())];
  return ["opscope", "extract", path, ...selector, "-o", "slice.onnx"].map(quoteForShell).join(" ");
}

/**
 * Whether a box is a module that `--module` can select by its name.
 * @param {number} box
 */
function isNamedModule(box) {
  return isGroup(box) && boxes.node[box] < 0 && LITERAL_NAME.test(boxes.name[box]);
}

/**
 * What `--nodes` takes for these boxes: a node's name where that selects just it, or else `#id`.
 * @param {number[]} nodeBoxes
 */
function nodeArguments(nodeBoxes) {
  /** @type {Map<string, number>} */
  const nameCounts = new Map();
  for (const name of boxes.name) nameCounts.set(name, (nameCounts.get(name) ?? 0) + 1);
  /** @type {Set<string>} */
  const words = new Set();
  for (const box of nodeBoxes) {
    const name = boxes.name[box];
    const isInsideNode = boxes.node[boxes.parent[box]] >= 0 || isInsideCall(box);
    if (!isInsideNode && nameCounts.get(name) === 1 && LITERAL_NAME.test(name)) words.add(name);
    else words.add(`#${boxes.node[box]}`);
  }
  return words;
}

/** @param {string} word */
function quoteForShell(word) {
  if (SAFE_SHELL_WORD.test(word)) return word;
  return `'${word.replaceAll("'", "'\\''")}'`;
}

/**
 * Whether a box lies in a function's body, where it has the node id of the call around it.
 * @param {number} box
 */
function isInsideCall(box) {
  return ancestorsOf(box).some((group) => boxes.node[group] === boxes.node[box]);
}

/** What to tell the user if the slice is larger than the selection. Otherwise empty. */
export function wholeCallNotice() {
  if ([...state.selected].some(isInsideCall))
    return "A node inside a function is cut out with its whole call.";
  return "";
}

/** Has the server cut the selection out, and saves that as `slice.onnx`. */
export async function downloadSlice() {
  showToast("Cutting…");
  try {
    const nodeIds = new Set(sliceBoxes().map((box) => boxes.node[box]));
    const response = await fetchRoute("slice", { method: "POST", body: [...nodeIds].join(" ") });
    saveFile(await response.blob(), "slice.onnx");
    const summary = decodeURIComponent(response.headers.get("Summary") ?? "");
    showToast(`Handed slice.onnx to the browser's downloads: ${summary} ${wholeCallNotice()}`, 10);
  } catch (error) {
    showError(error);
  }
}
