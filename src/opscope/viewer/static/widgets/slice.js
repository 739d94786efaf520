// The selection as a model of its own: a download, or the command that cuts it.

import { complain, tell } from "./dom.js";
import { boxes, children, given, request, values, within } from "../scene.js";
import { state } from "../state.js";

/** The selected nodes' boxes, with the hidden shape arithmetic that can be done from what they read. */
export function selectedNodes() {
  const chosen = within(state.selected);
  const available = new Set(
    [...chosen]
      .flatMap((box) => [...boxes.reads[box], ...boxes.writes[box]])
      .filter((v) => !boxes.tier[values.producer[v]]),
  );
  /** @type {Map<number, number[] | null>} */
  const known = new Map();
  /** @type {(value: number, depth: number) => number[] | null} */
  const helpers = (value, depth) => {
    const maker = values.producer[value];
    if (maker < 0 || available.has(value) || boxes.tier[maker] === 2) return [];
    if (!boxes.tier[maker] || depth > 40) return null;
    if (!known.has(maker)) {
      known.set(maker, null);
      const found = boxes.reads[maker].map((operand) => helpers(operand, depth + 1));
      if (!found.includes(null))
        known.set(maker, [...new Set([maker, ...found.flatMap((each) => each ?? [])])]);
    }
    return known.get(maker) ?? null;
  };
  const needed = [...chosen].flatMap((box) => boxes.reads[box].flatMap((value) => helpers(value, 0) ?? []));
  return [...new Set([...chosen, ...needed])].filter((box) => boxes.node[box] >= 0);
}

/** @param {string} word */
const quoted = (word) => (/^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
/** A name that the shell and opscope will read as that name and nothing else. */
const isPlain = (/** @type {string} */ name) => /^[\w/][\w ./:-]*$/.test(name);

export function extractCommand() {
  const selected = [...state.selected];
  const isModule = (/** @type {number} */ box) =>
    children[box].length && boxes.node[box] < 0 && isPlain(boxes.name[box]);
  /** @type {Map<string, number>} */
  const uses = new Map();
  for (const name of boxes.name) uses.set(name, (uses.get(name) ?? 0) + 1);
  const named = (/** @type {number} */ box) =>
    boxes.node[boxes.parent[box]] < 0 &&
    uses.get(boxes.name[box]) === 1 &&
    isPlain(boxes.name[box]) &&
    !insideCall(box);
  const words = selected.every(isModule)
    ? ["--module", ...selected.map((box) => boxes.name[box])]
    : [
        "--nodes",
        ...new Set(selectedNodes().map((box) => (named(box) ? boxes.name[box] : `#${boxes.node[box]}`))),
      ];
  const path = (given.scene.path ?? "model.onnx").replace(/^-/, "./-");
  return ["opscope", "extract", path, ...words, "-o", "slice.onnx"].map(quoted).join(" ");
}

/** @param {number} box */
function insideCall(box) {
  for (let group = boxes.parent[box]; group > 0; group = boxes.parent[group])
    if (boxes.node[group] === boxes.node[box]) return true;
  return false;
}

/** What to tell the user if the cut is larger than the selection. */
export function widening() {
  return [...state.selected].some(insideCall)
    ? "A node inside a function is cut out with its whole call."
    : "";
}

export async function download() {
  tell("Cutting…");
  try {
    const body = [...new Set(selectedNodes().map((box) => boxes.node[box]))].join(" ");
    const href = URL.createObjectURL(await (await request("slice", { method: "POST", body })).blob());
    Object.assign(document.createElement("a"), { href, download: "slice.onnx" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    tell(widening(), 6);
  } catch (error) {
    complain(error);
  }
}
