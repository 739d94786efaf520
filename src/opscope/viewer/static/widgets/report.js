// What a command's result says. The page knows no command: it gets lines and tables, with links to boxes.

import { reveal } from "../actions.js";
import { byId, create, createButton } from "./dom.js";

/**
 * @typedef {[text: string, style: string, box: number]} Part The box that it names is -1 for none.
 * @typedef {{line: Part[]} | {rows: Part[][][], align: string}} Block
 *
 * @typedef {object} Report
 * @property {[text: string, style: string]} headline
 * @property {string} subject The models, if it is about more than the one that is drawn.
 * @property {string[]} brief The main findings and warnings in a line each, for a slide.
 * @property {string[]} warnings
 * @property {Block[]} blocks A screenful.
 * @property {Block[]} [full] With every row.
 */

/**
 * Fills in the page's section for a report.
 * @param {Report} report
 */
export function showReport({ headline: [text, style], blocks, full }) {
  const body = create("div.blocks", ...blocks.map(createBlock));
  const heading = create("h2", text.charAt(0).toUpperCase() + text.slice(1));
  if (style) heading.classList.add(style);
  const header = create("div.spread", heading);
  if (full) {
    const button = createButton(".chip", toggleFull, "Show all");
    button.ariaPressed = "false";
    header.append(button);
  }
  byId("report").replaceChildren(header, body);
  byId("report").hidden = false;

  /** @param {MouseEvent} event */
  function toggleFull(event) {
    const button = /** @type {HTMLElement} */ (event.currentTarget);
    const isFull = button.ariaPressed !== "true";
    button.ariaPressed = String(isFull);
    body.replaceChildren();
    for (const block of isFull && full ? full : blocks) body.append(createBlock(block));
  }
}

/** @param {Block} block */
function createBlock(block) {
  if ("line" in block) {
    if (block.line.length === 0) return create("div.gap");
    const [[first, ...look], ...rest] = block.line;
    const line = create(
      "div.line",
      ...[/** @type {Part} */ ([first.trimStart(), ...look]), ...rest].map(createPart),
    );
    if (first.startsWith(" ")) line.classList.add("indented");
    return line;
  }
  const table = create("table");
  for (const cells of block.rows) {
    const row = table.appendChild(create("tr"));
    cells.forEach((parts, column) => {
      const cell = row.appendChild(create("td", ...parts.map(createPart)));
      const isShort = parts.reduce((length, [text]) => length + text.length, 0) < 16;
      cell.classList.toggle("right", block.align[column] === ">");
      cell.classList.toggle("short", isShort);
    });
  }
  return create("div.table", table);
}

/** @param {Part} part */
function createPart([text, style, box]) {
  const element = create(box < 0 ? "span" : "a", text);
  if (style) element.classList.add(style);
  if (element instanceof HTMLAnchorElement) {
    element.href = `#box=${box}`;
    element.onclick = (event) => {
      event.preventDefault();
      reveal([box]);
    };
  }
  return element;
}
