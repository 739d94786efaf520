// The side panel: all about the selection.

import { reveal, select, setTrace, toggleGroup } from "../actions.js";
import { formatTotal } from "../overlay.js";
import { boxes, consumers, inputsAndOutputs, isGroup, nameOf, opOrKind, pageData, values } from "../scene.js";
import { fetchAnswer, isServed } from "../server.js";
import { state } from "../state.js";
import { byId, create, createButton, createName, showToast } from "./dom.js";
import { downloadSlice, extractCommand, sliceBoxes, wholeCallNotice } from "./slice.js";
import { createTensorCard } from "./tensor.js";

/** @import { Direction } from "../scene.js" */
/** @import { Content } from "./dom.js" */

/**
 * @typedef {object} Detail The answer to the route `detail/N`.
 * @property {Record<string, string>} [attributes]
 * @property {string[]} [source] The lines of the program that the node was exported from.
 * @property {string} [domain]
 */

const MAX_ROWS = 40;
/** `file:line in function`, and perhaps `: code` after it. */
const SOURCE_LINE = /^(?<where>.*?:\d+ in \S+?)(?:: (?<code>.*))?$/s;

const panel = byId("panel");

/** Builds the panel again for the selection, or hides it if nothing is selected. */
export function showPanel() {
  const selection = [...state.selected];
  panel.hidden = selection.length === 0;
  if (panel.hidden) return;
  const contents = selection.length === 1 ? describeBox(selection[0]) : describeSeveral(selection);
  panel.replaceChildren(create("div", ...contents, createSliceSection()));
}

/**
 * The panel's contents for one box.
 * @param {number} box
 * @returns {Content[]}
 */
function describeBox(box) {
  const heading = boxes.op[box] || boxes.title[box];
  const header = [createHeading(heading)];
  if (boxes.name[box] !== heading) header.push(create("p.name", boxes.name[box]));
  const buttons = createTraceButtons();
  if (isGroup(box)) {
    header.push(create("p.quiet", boxes.lines[box].at(-1))); // its size
    const label = state.openGroups.has(box) ? "Fold" : "Open";
    buttons.unshift(createButton(".chip", () => toggleGroup(box), label));
  }
  const attributes = create("div");
  const source = create("div");
  if (boxes.op[box]) fillInDetail(box, attributes, source);
  const { inputs, outputs } = inputsAndOutputs(box);
  return [
    ...header,
    create("div.chips", ...buttons),
    createOverlaySection(box),
    attributes,
    createSection("Inputs", createRows(inputs, createInputCard)),
    createSection("Outputs", createRows(outputs, createOutputCard)),
    source,
  ];
}

/**
 * The panel's contents for several boxes.
 * @param {number[]} selection
 * @returns {Content[]}
 */
function describeSeveral(selection) {
  const links = createRows(selection, (box) => createLink("", box));
  return [
    createHeading(`${selection.length} selected`),
    create("div.chips", ...createTraceButtons()),
    createSection("Boxes", links),
  ];
}

/**
 * The panel's title, with the button that closes it.
 * @param {string} text
 */
function createHeading(text) {
  const closeButton = createButton(".icon", () => select([]), "✕");
  closeButton.ariaLabel = "Close";
  return create("div.spread", create("h2", text), closeButton);
}

function createTraceButtons() {
  return [createTraceButton("upstream", "↑ Upstream"), createTraceButton("downstream", "↓ Downstream")];
}

/**
 * @param {Direction} direction
 * @param {string} label
 */
function createTraceButton(direction, label) {
  const isOn = state.traceDirection === direction;
  const button = createButton(".chip", () => setTrace(isOn ? null : direction), label);
  button.ariaPressed = String(isOn);
  return button;
}

/**
 * What the chosen overlay says of a box, or null.
 * @param {number} box
 */
function createOverlaySection(box) {
  const { heatmap } = state;
  if (!heatmap || heatmap.totals[box] === undefined) return null;
  const { name, remarks } = heatmap.overlay;
  return createSection("Overlay", [
    createPair(name, formatTotal(heatmap, box)),
    create("p.remark", remarks[box]),
  ]);
}

/**
 * Fetches a node's attributes and source lines, and puts them into these two elements.
 * @param {number} box
 * @param {HTMLElement} attributesElement
 * @param {HTMLElement} sourceElement
 */
async function fillInDetail(box, attributesElement, sourceElement) {
  /** @type {Detail} */
  let detail;
  try {
    detail = await fetchAnswer(`detail/${box}`);
  } catch (error) {
    attributesElement.append(create("p.quiet", /** @type {Error} */ (error).message));
    return;
  }
  const { attributes = {}, source = [], domain } = detail;
  const rows = Object.entries(attributes).map(([name, text]) => createPair(name, text));
  if (domain) rows.unshift(createPair("domain", domain));
  attributesElement.append(createSection("Attributes", rows) ?? "");
  sourceElement.append(createSection("Source", source.map(createSourceLine)) ?? "");
}

/**
 * One frame of the stack that a node was exported from, with the code on a line of its own.
 * @param {string} line
 */
function createSourceLine(line) {
  const { where = line, code } = SOURCE_LINE.exec(line)?.groups ?? {};
  const element = create("div.frame", createName(where));
  if (code) element.append(create("code", code));
  return element;
}

/**
 * A value's card, with a link to its producer.
 * @param {number} value
 */
function createInputCard(value) {
  const producer = values.producer[value];
  if (producer < 0) return createTensorCard(value, []);
  return createTensorCard(value, [createLink("↑", producer)]);
}

/**
 * A value's card, with links to its consumers.
 * @param {number} value
 */
function createOutputCard(value) {
  const links = createRows([...new Set(consumers[value])], (consumer) => createLink("↓", consumer));
  return createTensorCard(value, links);
}

/** The buttons that save the selection as a model, or null if that cannot be done. */
function createSliceSection() {
  if (!pageData.scene.canCut || sliceBoxes().length === 0) return null;
  const buttons = create("div.chips");
  if (isServed) buttons.append(createButton(".chip", downloadSlice, "Download"));
  buttons.append(createButton(".chip", () => copyCommand(buttons), "Copy extract command"));
  return createSection("As a model", [buttons]);
}

/**
 * Copies the extract command. It is shown too, as a page without a secure origin has no clipboard.
 * @param {HTMLElement} buttons The command is shown below these.
 */
async function copyCommand(buttons) {
  const command = extractCommand();
  panel.querySelector(".command")?.remove();
  buttons.after(create("code.command", command));
  try {
    await navigator.clipboard.writeText(command);
  } catch {
    return;
  }
  const notice = wholeCallNotice();
  showToast(`Copied. ${notice}`, notice ? 6 : 2);
}

/**
 * Rows under a title, or null if there are none.
 * @param {string} title
 * @param {Node[]} rows
 */
function createSection(title, rows) {
  if (rows.length === 0) return null;
  return create("section", create("h3", title), ...rows);
}

/**
 * A row for each of the first items, and one that counts the rest.
 * @param {number[]} items
 * @param {(item: number) => HTMLElement} createRow
 */
function createRows(items, createRow) {
  const rows = items.slice(0, MAX_ROWS).map(createRow);
  if (items.length > MAX_ROWS) rows.push(create("p.quiet", `and ${items.length - MAX_ROWS} more`));
  return rows;
}

/**
 * A row with a name and its value.
 * @param {string} name
 * @param {string} text
 */
function createPair(name, text) {
  return create("div.pair", create("span.quiet", name), create("code", text));
}

/**
 * A row that goes to a box when it is clicked.
 * @param {string} arrow
 * @param {number} box
 */
function createLink(arrow, box) {
  const label = create("b", `${arrow} ${opOrKind(box)}`);
  return createButton(".row.link", () => reveal([box]), label, createName(nameOf(box)));
}
