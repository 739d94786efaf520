// The side panel: all about the selection.

import { select, setTrace, toggleGroup } from "../actions.js";
import { formatTotal } from "../overlay.js";
import { boxes, inputsAndOutputs, isGroup, pageData, readersOf, values, withDescendants } from "../scene.js";
import { fetchAnswer, isServed } from "../server.js";
import { state } from "../state.js";
import { byId, copyText, create, createButton, createName, showToast } from "./dom.js";
import { createLongText } from "./long_text.js";
import { downloadSlice, extractCommand, sliceBoxes, wholeCallNotice } from "./slice.js";
import { createLink, createTensorCard } from "./tensor.js";

/** @import { Direction } from "../scene.js" */
/** @import { Content } from "./dom.js" */

/**
 * @typedef {object} Detail The answer to the route `detail/N`.
 * @property {Record<string, string>} [attributes]
 * @property {string[]} [source] The lines of the program that the node was exported from.
 * @property {string} [domain]
 * @property {Operand[]} [inputs] One for each position. Left out if the box's own lists say as much.
 * @property {Operand[]} [outputs]
 * @property {number[]} [outer] The values of enclosing graphs that it reads.
 *
 * @typedef {[role: string, value: number]} Operand The value is -1 if it is omitted.
 */

const MAX_ROWS = 40;
const INPUT_ATTRIBUTE = /^input (\d+) (.+)$/;
/** `file:line in function`, and perhaps `: code` after it. */
const SOURCE_LINE = /^(?<where>.*?:\d+ in \S+?)(?:: (?<code>.*))?$/s;

const panel = byId("panel");
/** @type {Map<number, Detail>} By box, those that have arrived. */
const details = new Map();
let shownSelection = "";

/** Builds the panel again for the selection, or hides it if nothing is selected. */
export function showPanel() {
  const selection = [...state.selected];
  const scrollTop = String(selection) === shownSelection ? panel.scrollTop : 0;
  shownSelection = String(selection);
  if (panel.contains(document.activeElement)) byId("canvas").focus(); // as that element is about to go
  panel.hidden = selection.length === 0;
  if (panel.hidden) return;
  const contents = selection.length === 1 ? describeBox(selection[0]) : describeSeveral(selection);
  panel.replaceChildren(create("div", ...contents, createSliceSection()));
  panel.scrollTop = scrollTop;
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
  const status = create("p.quiet");
  if (!details.has(box)) fetchDetail(box, status);
  const detail = details.get(box) ?? {};
  return [
    ...header,
    create("div.chips", ...buttons),
    createOverlaySection(box),
    status,
    createSection("Attributes", createAttributeRows(box, detail, -1)),
    ...createOperandSections(box, detail),
    createSection("Source", (detail.source ?? []).map(createSourceLine)),
  ];
}

/**
 * A box's inputs and outputs and, for a loop or a branch, what it takes from the graphs around it.
 * @param {number} box
 * @param {Detail} detail
 */
function createOperandSections(box, detail) {
  const { outer = [] } = detail;
  const plain = inputsAndOutputs(box);
  const isGraph = isGroup(box);
  if (isGraph) plain.inputs = plain.inputs.filter((value) => !outer.includes(value));
  /** @type {(value: number) => Operand} */
  const withoutRole = (value) => ["", value];
  const inputs = detail.inputs ?? plain.inputs.map(withoutRole);
  const outputs = detail.outputs ?? plain.outputs.map(withoutRole);
  const inputCards = createRows(inputs, ([role, value], position) => {
    const isOuter = !isGraph && outer.includes(value);
    const links = producerLinks(value);
    if (isOuter && links.length === 0) links.push(...consumerLinks(value, (other) => other !== box));
    const card = createTensorCard(
      value,
      [role, isOuter && "from outside"].filter(Boolean).join(" · "),
      links,
    );
    card.append(...createAttributeRows(box, detail, position));
    return card;
  });
  const inside = withDescendants([box]);
  const outerCards = createRows(isGraph ? outer : [], (value) => {
    const links = [...producerLinks(value), ...consumerLinks(value, (other) => inside.has(other))];
    return createTensorCard(value, values.weight[value] ? "weight" : "", links);
  });
  const outputCards = createRows(outputs, ([role, value]) => {
    return createTensorCard(
      value,
      role,
      consumerLinks(value, (other) => !inside.has(other) || other === box),
    );
  });
  return [
    createSection(boxes.kind[box] === "output" ? "Value" : "Inputs", inputCards),
    createSection("From outside", outerCards),
    createSection(boxes.kind[box] === "input" ? "Value" : "Outputs", outputCards),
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
  return create("div.spread", create("h2", ...breakable(text)), closeButton);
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
  const { name, remarks, comparisons } = heatmap.overlay;
  const rows = [createPair(name, create("code", formatTotal(heatmap, box)))];
  if (box in comparisons) {
    const titles = ["", "A, the old", "B, the new"].map((title) => create("span.quiet", title));
    const cells = comparisons[box].flatMap(([what, ...sides]) => [
      create("span.quiet", what),
      ...sides.map((text) => create("code", text)),
    ]);
    rows.push(create("div.comparison", ...titles, ...cells));
  }
  return createSection("Overlay", [...rows, create("p.remark", remarks[box])]);
}

/**
 * Fetches a box's detail, and builds the panel again with it.
 * @param {number} box
 * @param {HTMLElement} status For an error.
 */
async function fetchDetail(box, status) {
  try {
    const detail = await fetchAnswer(`detail/${box}`);
    if (details.has(box)) return;
    details.set(box, detail);
    if (shownSelection === String(box)) showPanel();
  } catch (error) {
    status.textContent = /** @type {Error} */ (error).message;
  }
}

/**
 * The attributes that are about one input, such as `input 1 scale`, or those of the node itself.
 * @param {number} box
 * @param {Detail} detail
 * @param {number} position The input's, or -1 for the node.
 */
function createAttributeRows(box, { attributes = {}, domain, inputs = [] }, position) {
  const rows = Object.entries(attributes).flatMap(([name, text]) => {
    const match = INPUT_ATTRIBUTE.exec(name);
    const hasCard = match && Number(match[1]) < Math.min(inputs.length, MAX_ROWS);
    const [owner, label] = hasCard ? [Number(match[1]), match[2]] : [-1, name];
    if (owner !== position) return [];
    const fetchWhole = async () => (await fetchAnswer(`whole/${box}`))[name];
    return [createPair(label, createLongText(text, text.includes("…") ? fetchWhole : undefined))];
  });
  if (domain && position < 0) rows.unshift(createPair("domain", create("code", domain)));
  return rows;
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
 * A link to a value's producer, if it has one.
 * @param {number} value
 */
function producerLinks(value) {
  const producer = values.producer[value];
  return producer >= 0 ? [createLink("↑", producer)] : [];
}

/**
 * Links to some of a value's consumers.
 * @param {number} value
 * @param {(box: number) => boolean} isWanted
 */
function consumerLinks(value, isWanted) {
  return createRows(readersOf(value).filter(isWanted), (box) => createLink("↓", box));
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
  const shown = create("code.command", command);
  buttons.after(shown);
  shown.scrollIntoView({ block: "nearest" });
  if (!(await copyText(command))) return;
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
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item, index: number) => HTMLElement} createRow
 */
function createRows(items, createRow) {
  const rows = items.slice(0, MAX_ROWS).map(createRow);
  if (items.length > MAX_ROWS) rows.push(create("p.quiet", `and ${items.length - MAX_ROWS} more`));
  return rows;
}

/**
 * A row with a name and its value.
 * @param {string} name
 * @param {HTMLElement} value
 */
function createPair(name, value) {
  return create("div.pair", create("span.quiet", ...breakable(name)), value);
}

/**
 * A name in parts, so that a line can end after any underscore and need not end within a word.
 * @param {string} name
 */
function breakable(name) {
  return name.split(/(?<=_)/).flatMap((part) => [part, create("wbr")]);
}
