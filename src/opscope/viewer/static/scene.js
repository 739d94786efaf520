// The data that the page was given about the model, and walks over it. Boxes and values go by their numbers.

/**
 * @typedef {object} Boxes One entry for each box. Box 0 is the root, and a parent precedes its children.
 * @property {("group" | "node" | "input" | "output" | "port")[]} kind
 * @property {number[]} parent
 * @property {string[]} title
 * @property {string[][]} lines The smaller text below the title.
 * @property {string[]} name A node's or tensor's name, or a module's path.
 * @property {string[]} op Empty for a box without a node.
 * @property {number[]} hue -1 for grey.
 * @property {Record<number, string>} colour Where the user chose one.
 * @property {number[]} tier One of `Tier`.
 * @property {number[]} repeats For a stack of equal blocks, how many there are; else 1.
 * @property {number[]} place A node's position in its graph; else -1.
 * @property {number[]} node The id of the model's node that the box is, or lies in the call of; else -1.
 * @property {number[][]} reads
 * @property {number[][]} writes
 *
 * @typedef {object} Values One entry for each value.
 * @property {string[]} name
 * @property {number[]} producer The box that writes it, or -1.
 * @property {number[]} weight 1 if it is a weight, else 0.
 * @property {Record<number, [call: number, operand: number, position: number]>} argument For the inputs of
 * functions: the box of the call, and the value that it passes.
 * @property {[alias: number, value: number][]} aliases A call's result stands for its body's, and an input of
 *   the body for the call's operand.
 *
 * @typedef {object} Scene
 * @property {string} title
 * @property {string | null} path The model's file.
 * @property {boolean} canCut Whether a part of it can be saved as a model.
 * @property {string} facts Its size, in words.
 * @property {string[]} warnings
 * @property {number[]} open The groups that are open at first, each after those that matter more.
 * @property {Boxes} boxes
 * @property {Values} values
 *
 * @typedef {object} Chart A measure against a number of bytes.
 * @property {string} title
 * @property {[number, number, string][]} points Each with its label, which may be empty.
 * @property {number | null} limit A value of the measure at which a line is drawn.
 * @property {string} limit_label
 *
 * @typedef {object} PageData
 * @property {Scene} scene
 * @property {string[]} overlays The names of those on offer.
 * @property {number} firstOverlay The index of the one to open on, or -1.
 * @property {number[]} focus The boxes to open at. The first is selected.
 * @property {boolean} fitsScreen Whether fewer groups may be opened at first, so that all is in sight.
 * @property {import("./widgets/report.js").Report | null} report
 * @property {Chart | null} chart
 * @property {string} worker The URL of the layout's worker.
 * @property {Record<string, any>} [answers] In a saved page: what the server would answer, by route.
 *
 * @typedef {object} Types The answer to the route `types`.
 * @property {number[]} of For each value, an index into `full` and `short`.
 * @property {string[]} full Types as the side panel shows them.
 * @property {string[]} short Shapes as edges show them, with letters for symbolic dimensions.
 * @property {string[]} legend Lines that explain those letters: `b = batch`.
 * @property {Record<number, string[]>} outputLines By an output's box, its `lines` with the inferred type.
 * @property {Record<number, string>} literals By value, the content of short constants.
 * @property {Record<number, number>} madeFrom By a value that is a dequantized, cast or copied weight, that weight.
 * @property {Record<number, 1>} unread The stored values that are too long for that.
 *
 * @typedef {"upstream" | "downstream"} Direction
 */

/** What a box does: the model's real work, arithmetic on shapes, or preparing constants. */
export const Tier = { MAIN: 0, SHAPE: 1, CONSTANT: 2 };

/** @type {PageData} */
export const pageData = JSON.parse(document.getElementById("data")?.textContent ?? "");
export const { boxes, values } = pageData.scene;
export const boxCount = boxes.kind.length;

/** @type {number[][]} By box: the boxes directly inside it. */
export const children = boxes.kind.map(() => []);
/** @type {number[][]} By value: the boxes that read it. */
export const consumers = values.name.map(() => []);
/** @type {number[][]} By box: the boxes that read what it writes. */
const successors = boxes.kind.map(() => []);
for (let box = 1; box < boxCount; box++) {
  children[boxes.parent[box]].push(box);
  for (const value of boxes.reads[box]) {
    consumers[value].push(box);
    const producer = values.producer[value];
    if (producer >= 0) successors[producer].push(box);
  }
}

/** @type {Record<number, number[]>} By value: those that stand for it. */
const aliasesOf = {};
for (const [alias, value] of values.aliases) (aliasesOf[value] ??= []).push(alias);

/**
 * The boxes that read a value, also under its other names inside or outside a function.
 * @param {number} value
 */
export function readersOf(value) {
  const names = new Set([value]);
  // The loop goes on over the values that it adds.
  for (const name of names) aliasesOf[name]?.forEach((alias) => names.add(alias));
  return [...new Set([...names].flatMap((name) => consumers[name]))];
}

/** By box: the number of nodes that it is or holds. */
export const nodeCounts = boxes.kind.map((kind) => Number(kind === "node"));
/** By box: a key that sorts boxes in program order. A module goes where its first box does. */
export const programOrder = boxes.place.map((position, box) => {
  if (position >= 0) return position;
  if (boxes.kind[box] === "input") return -1;
  return 1e9; // after every node
});
for (let box = boxCount - 1; box > 0; box--) {
  const parent = boxes.parent[box];
  nodeCounts[parent] += nodeCounts[box];
  if (boxes.place[parent] < 0 && boxes.tier[box] === boxes.tier[parent]) {
    programOrder[parent] = Math.min(programOrder[parent], programOrder[box]);
  }
}

/**
 * Whether a box has others inside it, and so can be opened.
 * @param {number} box May be -1, for no box.
 */
export function isGroup(box) {
  return box >= 0 && children[box].length > 0;
}

/**
 * What to call a box in a list.
 * @param {number} box
 */
export function nameOf(box) {
  return boxes.name[box] || boxes.title[box];
}

/**
 * A box's operator, or its kind if it has no node.
 * @param {number} box
 */
export function opOrKind(box) {
  if (boxes.kind[box] === "port") return boxes.op[boxes.parent[box]]; // the If or Loop that it belongs to
  return boxes.op[box] || boxes.kind[box];
}

/**
 * The groups around a box, innermost first, without the root.
 * @param {number} box
 */
export function ancestorsOf(box) {
  const ancestors = [];
  for (let group = boxes.parent[box]; group > 0; group = boxes.parent[group]) ancestors.push(group);
  return ancestors;
}

/**
 * These boxes and all that is inside them.
 * @param {Iterable<number>} outerBoxes
 */
export function withDescendants(outerBoxes) {
  const all = new Set(outerBoxes);
  // A loop over a Set goes on over what is added to it.
  for (const box of all) {
    for (const child of children[box]) all.add(child);
  }
  return all;
}

/**
 * These boxes and all that feeds them, or that they feed, with the groups around those.
 * @param {Iterable<number>} startBoxes
 * @param {Direction} direction
 * @param {(box: number) => boolean} canEnter The walk stops before a box for which this is false.
 */
export function reachableFrom(startBoxes, direction, canEnter) {
  const reached = withDescendants(startBoxes);
  for (const box of reached) {
    let neighbours = successors[box];
    if (direction === "upstream") neighbours = boxes.reads[box].map((value) => values.producer[value]);
    for (const neighbour of neighbours) {
      if (neighbour >= 0 && canEnter(neighbour)) reached.add(neighbour);
    }
  }
  for (const box of reached) {
    if (box > 0) reached.add(boxes.parent[box]);
  }
  return reached;
}

/**
 * The values that enter and leave a box. For a group, only those that cross its border.
 * @param {number} box
 */
export function inputsAndOutputs(box) {
  if (!isGroup(box)) return { inputs: boxes.reads[box], outputs: boxes.writes[box] };
  const inside = withDescendants([box]);
  /** @type {Set<number>} */
  const inputs = new Set();
  for (const member of inside) {
    for (const value of boxes.reads[member]) {
      const producer = values.producer[value];
      if (producer >= 0 && !inside.has(producer)) inputs.add(value);
    }
  }
  /** @type {number[]} */
  const outputs = [];
  values.producer.forEach((producer, value) => {
    if (inside.has(producer) && consumers[value].some((consumer) => !inside.has(consumer)))
      outputs.push(value);
  });
  return { inputs: [...inputs], outputs };
}
