// A value's card in the side panel: its name and type, and a weight's statistics on demand.

import { values } from "../scene.js";
import { fetchAnswer, isServed } from "../server.js";
import { state } from "../state.js";
import { create, createButton } from "./dom.js";

/**
 * @typedef {object} WeightStatistics The answer to the route `weight/N`.
 * @property {Record<string, string>} figures Such as the minimum and the number of zeros, by name.
 * @property {number[]} histogram
 * @property {string} first The first elements.
 */

/** @type {Map<number, Promise<WeightStatistics>>} By value. They stay shown when the panel is built again. */
const requestedStatistics = new Map();

/**
 * The card of one value.
 * @param {number} value
 * @param {HTMLElement[]} links To its producer or its consumers.
 */
export function createTensorCard(value, links) {
  const { types } = state;
  const card = create("div.tensor", create("p.name", values.name[value]));
  const literal = types?.literals[value];
  let typeText = types?.full[types.of[value]] ?? "";
  if (literal) typeText += ` = ${literal}`;
  if (typeText) card.append(create("code.type", typeText));
  card.append(...links);
  if (values.weight[value] && isServed && !literal) {
    const button = createButton(".row.link", () => showStatistics(value, button), "Show values");
    card.append(button);
    if (requestedStatistics.has(value)) showStatistics(value, button);
  }
  return card;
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
function createStatistics({ figures, histogram, first }) {
  const table = create("div.figures");
  for (const [name, text] of Object.entries(figures)) {
    table.append(create("div", create("span.quiet", name), create("code", text)));
  }
  return create("div", createHistogram(histogram), table, create("code.quiet", first));
}

/**
 * The bars for these counts, or null if there are none.
 * @param {number[]} counts
 */
function createHistogram(counts) {
  if (counts.length === 0) return null;
  const tallest = Math.max(...counts);
  const bars = counts.map((count) => {
    const bar = create("i");
    bar.title = count.toLocaleString("en");
    bar.style.height = count > 0 ? `max(1px, ${(100 * count) / tallest}%)` : "0";
    return bar;
  });
  return create("div.histogram", ...bars);
}
