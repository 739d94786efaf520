// Search by name, operator or tensor.

import { reveal } from "../actions.js";
import { button, element, endOf, make } from "./dom.js";
import { boxes, count, nameOf, readers, start, values } from "../scene.js";

const MOST_SHOWN = 60;
const input = /** @type {HTMLInputElement} */ (element("search"));
const list = element("results");
/** @type {{box: number, kind: string, name: string, text: string}[] | undefined} */
let entries;
let active = 0;

function allEntries() {
  const found = [];
  for (let box = 1; box < count; box++) {
    if (boxes.kind[box] !== "port")
      found.push({ box, kind: boxes.op[box] || boxes.kind[box], name: nameOf(box) });
  }
  found.sort((a, b) => boxes.tier[a.box] - boxes.tier[b.box] || start[a.box] - start[b.box]);
  values.name.forEach((name, value) => {
    const box = values.producer[value] >= 0 ? values.producer[value] : readers[value][0];
    if (box && boxes.name[box] !== name)
      found.push({ box, kind: values.weight[value] ? "weight" : "tensor", name });
  });
  return found.map((entry) => ({ ...entry, text: `${entry.kind} ${entry.name}`.toLowerCase() }));
}

function search() {
  const query = input.value.trim().toLowerCase();
  const words = query.split(/[\s*]+/);
  const hits = query
    ? (entries ??= allEntries()).filter(({ text }) => words.every((word) => text.includes(word)))
    : [];
  /** @type {(hit: (typeof hits)[0]) => number} */
  const closeness = ({ name, kind }) =>
    name.toLowerCase() === query ? 0 : kind.toLowerCase() === query ? 1 : 2;
  const best = [0, 1, 2]
    .flatMap((rank) => hits.filter((hit) => closeness(hit) === rank))
    .slice(0, MOST_SHOWN);
  const rows = best.map(({ box, kind, name }) => {
    const go = () => {
      list.hidden = true;
      element("canvas").focus();
      reveal([box]);
    };
    return button(".row", go, make("b", kind), endOf(name));
  });
  const summary =
    hits.length > MOST_SHOWN
      ? `The first ${MOST_SHOWN} of ${hits.length.toLocaleString("en")}`
      : hits.length
        ? ""
        : "Nothing matches";
  list.replaceChildren(...rows, make("p.quiet", summary));
  list.hidden = !query;
  activate(0);
}

/** @param {number} place */
function activate(place) {
  const rows = list.querySelectorAll("button");
  active = (place + rows.length) % (rows.length || 1);
  rows.forEach((row, at) => row.classList.toggle("active", at === active));
  rows[active]?.scrollIntoView({ block: "nearest" });
}

input.oninput = input.onfocus = search;
input.onblur = () => (list.hidden = true);
list.onpointerdown = (/** @type {Event} */ event) => event.preventDefault(); // or the list would close before the click
input.onkeydown = (/** @type {KeyboardEvent} */ event) => {
  if (event.key === "Enter") list.querySelectorAll("button")[active]?.click();
  else if (event.key === "Escape") input.blur();
  else if (event.key === "ArrowDown" || event.key === "ArrowUp")
    activate(active + (event.key === "ArrowUp" ? -1 : 1));
  else return;
  event.preventDefault();
};
