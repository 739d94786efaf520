// Search by name, operator or tensor.

import { reveal } from "../actions.js";
import { boxCount, boxes, consumers, nameOf, opOrKind, programOrder, values } from "../scene.js";
import { byId, create, createButton, createName } from "./dom.js";

/**
 * @typedef {object} Entry A box or a value that can be found.
 * @property {number} box Where choosing it goes.
 * @property {string} kind An operator, or a word such as `input` or `weight`.
 * @property {string} name
 * @property {string} text The kind and the name in lower case, which is what is searched.
 */

const MAX_RESULTS = 60;

const input = /** @type {HTMLInputElement} */ (byId("search"));
const resultList = byId("results");
/** @type {Entry[] | undefined} Made at the first search. */
let entries;
/** The index of the result that Enter chooses. */
let activeRow = 0;

/** Makes the search field work. */
export function setUpSearch() {
  input.oninput = showResults;
  input.onfocus = () => {
    input.select(); // so that a new search replaces the last
    showResults();
  };
  input.onkeydown = onKeyDown;
  input.onblur = () => {
    resultList.hidden = true;
  };
  // The field must keep the focus, or the list would close before the click.
  resultList.onpointerdown = (event) => event.preventDefault();
}

/** @param {KeyboardEvent} event */
function onKeyDown(event) {
  if (event.key === "Enter") resultList.querySelectorAll("button")[activeRow]?.click();
  else if (event.key === "Escape") byId("canvas").focus();
  else if (event.key === "ArrowDown") activateRow(activeRow + 1);
  else if (event.key === "ArrowUp") activateRow(activeRow - 1);
  else return;
  event.preventDefault();
}

function showResults() {
  const query = input.value.trim().toLowerCase();
  const matches = findMatches(query);
  let summary = "";
  if (matches.length === 0) {
    summary = "Nothing matches";
  } else if (matches.length > MAX_RESULTS) {
    summary = `The first ${MAX_RESULTS} of ${matches.length.toLocaleString("en")}`;
  }
  resultList.replaceChildren(...matches.slice(0, MAX_RESULTS).map(createRow), create("p.quiet", summary));
  resultList.hidden = !query;
  activateRow(0);
}

/**
 * The entries that hold every word of the query. Those whose name is the query come first, then those whose
 * kind is.
 * @param {string} query In lower case. A `*` parts words as a space does.
 */
function findMatches(query) {
  if (!query) return [];
  entries ??= listEntries();
  const words = query.split(/[\s*]+/);
  const byName = [];
  const byKind = [];
  const others = [];
  for (const entry of entries) {
    if (!words.every((word) => entry.text.includes(word))) continue;
    if (entry.name.toLowerCase() === query) byName.push(entry);
    else if (entry.kind.toLowerCase() === query) byKind.push(entry);
    else others.push(entry);
  }
  return [...byName, ...byKind, ...others];
}

/** All that can be found: the boxes by tier and in program order, and then the values. */
function listEntries() {
  /** @type {Entry[]} */
  const all = [];
  for (let box = 1; box < boxCount; box++) {
    if (boxes.kind[box] !== "port") all.push(entryFor(box, opOrKind(box), nameOf(box)));
  }
  all.sort((a, b) => boxes.tier[a.box] - boxes.tier[b.box] || programOrder[a.box] - programOrder[b.box]);
  values.name.forEach((name, value) => {
    let box = values.producer[value];
    if (box < 0) box = consumers[value][0];
    if (box === undefined || boxes.name[box] === name) return;
    all.push(entryFor(box, values.weight[value] ? "weight" : "tensor", name));
  });
  return all;
}

/**
 * @param {number} box
 * @param {string} kind
 * @param {string} name
 * @returns {Entry}
 */
function entryFor(box, kind, name) {
  return { box, kind, name, text: `${kind} ${name}`.toLowerCase() };
}

/** @param {Entry} entry */
function createRow({ box, kind, name }) {
  const choose = () => {
    resultList.hidden = true;
    byId("canvas").focus();
    reveal([box]);
  };
  return createButton(".row", choose, create("b", kind), createName(name));
}

/**
 * Marks the row that Enter chooses.
 * @param {number} index One past either end wraps around.
 */
function activateRow(index) {
  const rows = resultList.querySelectorAll("button");
  if (rows.length === 0) {
    activeRow = 0;
    return;
  }
  activeRow = (index + rows.length) % rows.length;
  rows.forEach((row, rowIndex) => row.classList.toggle("active", rowIndex === activeRow));
  rows[activeRow].scrollIntoView({ block: "nearest" });
}
