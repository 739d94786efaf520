// The side panel: all about the selection.

import { reveal, select, toggle, trace } from "../actions.js";
import { button, element, endOf, make, tell } from "./dom.js";
import { formatFigure } from "../overlay.js";
import { ask, borderValues, boxes, children, given, isServed, nameOf, readers, values } from "../scene.js";
import { download, extractCommand, selectedNodes, widening } from "./slice.js";
import { state } from "../state.js";

const MOST_LISTED = 40;
const panel = element("panel");
/** Weights whose statistics are unfolded. They stay so when the panel is built again. */
const unfolded = new Map();

/** @type {(title: string, rows: Node[]) => HTMLElement | false} */
const section = (title, rows) => rows.length > 0 && make("section", make("h3", title), ...rows);
/** @type {(key: string, text: string) => HTMLElement} */
const pair = (key, text) => make("div.pair", make("span.quiet", key), make("code", text));
/** @type {(arrow: string, box: number) => HTMLElement} */
const link = (arrow, box) =>
  button(
    ".row.link",
    () => reveal([box]),
    make("b", `${arrow} ${boxes.op[box] || boxes.kind[box]}`),
    endOf(nameOf(box)),
  );

/** @type {<T>(items: T[], row: (item: T) => HTMLElement) => HTMLElement[]} */
function listed(items, row) {
  const more = items.length > MOST_LISTED ? [make("p.quiet", `and ${items.length - MOST_LISTED} more`)] : [];
  return [...items.slice(0, MOST_LISTED).map(row), ...more];
}

export function showPanel() {
  const selected = [...state.selected];
  panel.hidden = !selected.length;
  if (!selected.length) return;
  const [box] = selected;
  const isOne = selected.length === 1;
  const close = Object.assign(
    button(".icon", () => select([]), "✕"),
    { ariaLabel: "Close" },
  );
  const heading = isOne ? boxes.op[box] || boxes.title[box] : `${selected.length} selected`;
  const traces = /** @type {const} */ (["upstream", "downstream"]).map((direction) => {
    const isOn = state.trace === direction;
    return Object.assign(
      button(
        ".chip",
        () => trace(isOn ? null : direction),
        direction === "upstream" ? "↑ Upstream" : "↓ Downstream",
      ),
      { ariaPressed: String(isOn) },
    );
  });
  const opener =
    isOne &&
    children[box].length > 0 &&
    button(".chip", () => toggle(box), state.open.has(box) ? "Fold" : "Open");
  const parts = [
    make("div.spread", make("h2", heading), close),
    isOne && boxes.name[box] !== heading && make("p.name", boxes.name[box]),
    isOne && children[box].length > 0 && make("p.quiet", boxes.lines[box].at(-1)),
    make("div.chips", opener, ...traces),
    ...(isOne
      ? describe(box)
      : [
          section(
            "Boxes",
            listed(selected, (each) => link("", each)),
          ),
        ]),
    given.scene.canCut &&
      selectedNodes().length > 0 &&
      section("As a model", [
        make(
          "div.chips",
          isServed && button(".chip", download, "Download"),
          button(".chip", copyCommand, "Copy extract command"),
        ),
      ]),
  ];
  panel.replaceChildren(make("div", ...parts));
}

/** @param {number} box */
function describe(box) {
  const { reads, writes } = borderValues(box);
  const [attributes, source] = [make("div"), make("div")];
  if (boxes.op[box]) {
    ask(`detail/${box}`).then(
      (detail) => {
        const rows = Object.entries(detail.attributes ?? {}).map(([key, text]) => pair(key, text));
        attributes.append(
          section("Attributes", [...(detail.domain ? [pair("domain", detail.domain)] : []), ...rows]) || "",
        );
        source.append(section("Source", (detail.source ?? []).map(frame)) || "");
      },
      (error) => attributes.append(make("p.quiet", error.message)),
    );
  }
  const { measure } = state;
  return [
    measure?.totals[box] !== undefined &&
      section("Overlay", [
        pair(measure.overlay.name, formatFigure(measure, box)),
        make("p.remark", measure.overlay.remarks[box] ?? ""),
      ]),
    attributes,
    section(
      "Inputs",
      listed(reads, (value) =>
        tensor(value, values.producer[value] < 0 ? [] : [link("↑", values.producer[value])]),
      ),
    ),
    section(
      "Outputs",
      listed(writes, (value) =>
        tensor(
          value,
          listed([...new Set(readers[value])], (reader) => link("↓", reader)),
        ),
      ),
    ),
    source,
  ];
}

/** `file:line in function: code`, with the code on a line of its own. */
function frame(/** @type {string} */ line) {
  const [, where, code] = /^(.*?:\d+ in \S+?)(?:: (.*))?$/s.exec(line) ?? [, line]; // eslint-disable-line no-sparse-arrays
  return make("div.frame", endOf(where ?? line), code && make("code", code));
}

/** @type {(value: number, links: HTMLElement[]) => HTMLElement} */
function tensor(value, links) {
  const { types } = state;
  const literal = types?.literals[value];
  const type = (types?.full[types.of[value]] ?? "") + (literal ? ` = ${literal}` : "");
  const card = make(
    "div.tensor",
    make("p.name", values.name[value]),
    type && make("code.type", type),
    ...links,
  );
  if (values.weight[value] && isServed && !literal) {
    const unfold = () => {
      if (!unfolded.has(value)) unfolded.set(value, ask(`weight/${value}`));
      opener.replaceChildren("Reading…");
      unfolded.get(value).then(
        (/** @type {any} */ found) => opener.replaceWith(statistics(found)),
        (/** @type {Error} */ error) => opener.replaceWith(make("p.quiet", error.message)),
      );
    };
    const opener = button(".row.link", unfold, "Show values");
    card.append(opener);
    if (unfolded.has(value)) unfold();
  }
  return card;
}

/** @param {{figures: Record<string, string>, histogram: number[], first: string}} found */
function statistics({ figures, histogram, first }) {
  const tallest = Math.max(...histogram);
  const bars = histogram.map((count) => {
    const bar = Object.assign(make("i"), { title: count.toLocaleString("en") });
    bar.style.height = count ? `max(1px, ${(100 * count) / tallest}%)` : "0";
    return bar;
  });
  return make(
    "div",
    bars.length > 0 && make("div.histogram", ...bars),
    make(
      "div.figures",
      ...Object.entries(figures).map(([key, text]) =>
        make("div", make("span.quiet", key), make("code", text)),
      ),
    ),
    make("code.quiet", first),
  );
}

/** @param {MouseEvent} event */
async function copyCommand(event) {
  const command = extractCommand();
  // Shown too, as a page without a secure origin may not write to the clipboard.
  panel.querySelector(".command")?.remove();
  /** @type {HTMLElement} */ (event.target).parentElement?.after(make("code.command", command));
  await navigator.clipboard?.writeText(command).then(
    () => tell(`Copied. ${widening()}`, widening() ? 6 : 2),
    () => {},
  );
}
