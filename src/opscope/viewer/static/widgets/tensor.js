// A value's card in the side panel: its role, name and type, where it is from, and a weight's statistics.

import { reveal } from "../actions.js";
import { nameOf, opOrKind, values } from "../scene.js";
import { fetchAnswer, isServed } from "../server.js";
import { state } from "../state.js";
import { create, createButton, createName } from "./dom.js";
import { createLongText } from "./long_text.js";

/**
 * @typedef {object} WeightStatistics The answer to the route `weight/N`.
 * @property {Record<string, string>} figures Such as the minimum and the number of zeros, by name.
 * @property {number[]} histogram
 * @property {[number, number]} range The histogram's ends.
 * @property {string} elements All of them, or the first few thousand.
 * @property {string} note Says so, if they are not all.
 */

/** @type {Map<number, Promise<WeightStatistics>>} By value. They stay shown when the panel is built again. */
const requestedStatistics = new Map();

/**
 * A row that goes to a box when it is clicked.
 * @param {string} arrow
 * @param {number} box
 */
export function createLink(arrow, box) {
  const label = create("b", `${arrow} ${opOrKind(box)}`);
  return createButton(".row.link", () => reveal([box]), label, createName(nameOf(box)));
}

/**
 * The card of one value.
 * @param {number} value -1 for an omitted one.
 * @param {string} remark Such as its role.
 * @param {HTMLElement[]} links To its producer or its consumers.
 */
export function createTensorCard(value, remark, links) {
  if (value < 0) return create("div.tensor.omitted", create("p.role", remark), create("p.quiet", "omitted"));
  const card = create("div.tensor", create("p.role", remark), create("p.name", values.name[value]));
  // An input of a function stands for the call's operand, which may be an input of a function in turn.
  const calls = [];
  const seen = new Set();
  while (value in values.argument && !seen.has(value)) {
    seen.add(value);
    const [call, operand, position] = values.argument[value];
    const text = `= ${values.name[operand]}, operand ${position} of ${nameOf(call)}`;
    calls.push(createButton(".text-link.argument", () => reveal([call]), text));
    value = operand;
  }
  const { types } = state;
  card.append(...createType(value), ...calls, ...links);
  if (types && value in types.madeFrom) {
    value = types.madeFrom[value];
    card.append(create("p.name.quiet", `from the weight ${values.name[value]}`), ...createType(value));
  }
  if (types?.unread[value] && isServed) {
    const button = createButton(".row.link", () => showStatistics(value, button), "Show values");
    card.append(button);
    if (requestedStatistics.has(value)) showStatistics(value, button);
  }
  return card;
}

/**
 * A value's type and, for a short constant, its content. No element if neither is known.
 * @param {number} value
 */
function createType(value) {
  const { types } = state;
  const literal = types?.literals[value];
  let text = types?.full[types.of[value]] ?? "";
  if (literal) text += ` = ${literal}`;
  return text ? [create("code.type", text)] : [];
}

/**
 * Replaces a button with a weight's statistics, once they have arrived.
 * @param {number} value
 * @param {HTMLElement} button
 */
function showStatistics(value, button) {
  const request = requestedStatistics.get(value) ?? fetchAnswer(`weight/${value}`);
  requestedStatistics.set(value, request);
  button.replaceChildren("Reading…");
  request.then(
    (statistics) => button.replaceWith(createStatistics(statistics)),
    (error) => button.replaceWith(create("p.quiet", error.message)),
  );
}

/** @param {WeightStatistics} statistics */
function createStatistics({ figures, histogram, range, elements, note }) {
  const table = create("div.figures");
  for (const [name, text] of Object.entries(figures)) {
    table.append(create("div", create("span.quiet", name), create("code", text)));
  }
  const chart = histogram.length > 0 ? [createHistogram(histogram), createAxis(range)] : [];
  return create("div", ...chart, table, create("p.quiet", note), createLongText(elements));
}

/** @param {number[]} counts */
function createHistogram(counts) {
  const tallest = Math.max(...counts);
  const bars = counts.map((count) => {
    const bar = create("i");
    bar.title = count.toLocaleString("en");
    bar.style.height = count > 0 ? `max(1px, ${(100 * count) / tallest}%)` : "0";
    return bar;
  });
  return create("div.histogram", ...bars);
}

/**
 * Labels for both ends, and for 0 or else the middle.
 * @param {[number, number]} range
 */
function createAxis([low, high]) {
  const shareOfZero = -low / (high - low);
  const middle = shareOfZero > 0.15 && shareOfZero < 0.85 ? 0 : (low + high) / 2;
  const ticks = [low, middle, high].map((number) => create("span", String(Number(number.toPrecision(3)))));
  ticks[1].style.left = `${(100 * (middle - low)) / (high - low)}%`;
  return create("div.axis.spread.quiet", ...ticks);
}
