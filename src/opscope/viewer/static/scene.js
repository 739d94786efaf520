// What the page was given about the model, and walks over it. Boxes and values go by their numbers.

/**
 * @typedef {object} Boxes One entry for each box. Box 0 is the root, and a parent precedes its children.
 * @property {("group" | "node" | "input" | "output" | "port")[]} kind
 * @property {number[]} parent
 * @property {string[]} title
 * @property {string[][]} lines
 * @property {string[]} name A node's or tensor's name, or a module's path.
 * @property {string[]} op
 * @property {number[]} hue -1 for grey.
 * @property {Record<number, string>} colour Where the user chose one.
 * @property {number[]} tier 0 computes, 1 is shape arithmetic, 2 prepares constants.
 * @property {number[]} repeats
 * @property {number[]} place A node's place in its graph.
 * @property {number[]} node The id of the model's node that the box is, or lies in the call of; else -1.
 * @property {number[][]} reads
 * @property {number[][]} writes
 *
 * @typedef {object} Scene
 * @property {string} title
 * @property {string | null} path
 * @property {boolean} canCut
 * @property {string} facts
 * @property {string[]} warnings
 * @property {number[]} open
 * @property {Boxes} boxes
 * @property {{name: string[], producer: number[], weight: number[]}} values
 *
 * @typedef {{of: number[], full: string[], short: string[], legend: string[], literals: Record<number, string>}} Types
 */

/** @type {{scene: Scene, overlays: string[], firstOverlay: number, focus: number[], worker: string, answers?: Record<string, any>}} */
export const given = JSON.parse(document.getElementById("data")?.textContent ?? "");
export const { boxes, values } = given.scene;
export const count = boxes.kind.length;
export const isServed = !given.answers;

/** @type {number[][]} */
export const children = boxes.kind.map(() => []);
/** @type {number[][]} */
export const readers = values.name.map(() => []);
/** @type {number[][]} */
const followers = boxes.kind.map(() => []);
for (let box = 1; box < count; box++) {
  children[boxes.parent[box]].push(box);
  for (const value of boxes.reads[box]) {
    readers[value].push(box);
    followers[values.producer[value]]?.push(box);
  }
}

/** The nodes in each box, and the place of the first. */
export const size = boxes.kind.map((kind) => +(kind === "node"));
export const start = boxes.place.map((place, box) =>
  place >= 0 ? place : boxes.kind[box] === "input" ? -1 : 1e9,
);
for (let box = count - 1; box > 0; box--) {
  const parent = boxes.parent[box];
  size[parent] += size[box];
  if (boxes.place[parent] < 0 && boxes.tier[box] === boxes.tier[parent])
    start[parent] = Math.min(start[parent], start[box]);
}

/**
 * Asks the server; a saved page has its answers inside.
 * @param {string} question
 * @returns {Promise<any>}
 */
export async function ask(question) {
  if (given.answers) return given.answers[question] ?? {};
  return (await request(question)).json();
}

/**
 * @param {string} route
 * @param {RequestInit} [options]
 */
export async function request(route, options) {
  const response = await fetch(route, options).catch(() => {
    throw new Error("opscope has stopped. Start it again to see this.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/**
 * The boxes and all that is inside them.
 * @param {Iterable<number>} tops
 */
export function within(tops) {
  const found = new Set(tops);
  for (const box of found) for (const child of children[box]) found.add(child);
  return found;
}

/**
 * All that feeds the boxes, or that they feed, with the groups around those.
 * @param {Iterable<number>} tops
 * @param {"upstream" | "downstream"} direction
 * @param {(box: number) => boolean} passable
 */
export function reach(tops, direction, passable) {
  const found = within(tops);
  for (const box of found) {
    const next =
      direction === "upstream" ? boxes.reads[box].map((value) => values.producer[value]) : followers[box];
    for (const other of next) if (other >= 0 && passable(other)) found.add(other);
  }
  for (const box of found) if (box > 0) found.add(boxes.parent[box]);
  return found;
}

/**
 * The values that enter and leave a box. For a group, only those that cross its border.
 * @param {number} top
 */
export function borderValues(top) {
  if (!children[top].length) return { reads: boxes.reads[top], writes: boxes.writes[top] };
  const inside = within([top]);
  const reads = [...inside]
    .flatMap((box) => boxes.reads[box])
    .filter((v) => values.producer[v] >= 0 && !inside.has(values.producer[v]));
  const writes = values.producer.flatMap((maker, v) =>
    inside.has(maker) && readers[v].some((box) => !inside.has(box)) ? [v] : [],
  );
  return { reads: [...new Set(reads)], writes };
}

/**
 * What to call a box in a list.
 * @param {number} box
 */
export const nameOf = (box) => boxes.name[box] || boxes.title[box];
