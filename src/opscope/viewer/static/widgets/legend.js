// Choosing an overlay, and its card: the colour ramp and the ranked list of nodes.

import { lookPastLegend, reveal } from "../actions.js";
import { camera } from "../camera.js";
import { button, complain, element, endOf, make, tell } from "./dom.js";
import { formatFigure, formatNumber, measureOf } from "../overlay.js";
import { plotAlongGraph } from "./plot.js";
import { ask, boxes, children, given, nameOf } from "../scene.js";
import { changed, state } from "../state.js";
import { heat, tint } from "../canvas/theme.js";

const RANKED = 30;
element("legend").classList.toggle("folded", innerWidth < 900);
const chooser = /** @type {HTMLSelectElement} */ (element("overlay"));
chooser.append(...given.overlays.map((name, at) => new Option(name, String(at))));
chooser.onchange = () => {
  chooser.blur();
  chooseOverlay(Number(chooser.value));
};

/** @param {number} number -1 for the operators' own colours. */
export async function chooseOverlay(number) {
  chooser.value = String(number);
  let overlay = null;
  if (given.overlays[number] !== undefined) {
    tell(`Working out ${given.overlays[number]}…`);
    overlay = await ask(`overlay/${number}`).catch(complain);
    if (chooser.value !== String(number)) return;
    if (overlay) tell("");
  }
  if (!overlay) chooser.value = "-1";
  const appears = overlay && !state.measure;
  state.measure = overlay ? measureOf(overlay) : null;
  changed("measure");
  if (appears) lookPastLegend(camera, true);
}

export function showLegend() {
  const { measure } = state;
  const card = element("legend");
  card.hidden = !measure;
  if (!measure) return;
  const { overlay, totals, low, high } = measure;
  const ranked = boxes.kind.flatMap((_, box) =>
    totals[box] && (!children[box].length || box in overlay.values) ? [box] : [],
  );
  ranked.sort((a, b) => (totals[b] ?? 0) - (totals[a] ?? 0) || 0);
  const ramp = make("div.ramp");
  ramp.style.background = `linear-gradient(to right, ${[0, 0.25, 0.5, 0.75, 1].map(heat)})`;
  const ends = [
    formatNumber(low, overlay.unit),
    measure.isLogarithmic ? "log scale" : "",
    formatNumber(high, overlay.unit),
  ];
  const rows = ranked
    .slice(0, RANKED)
    .map((box) =>
      button(".row", () => reveal([box]), endOf(nameOf(box)), make("b", formatFigure(measure, box))),
    );
  const whole =
    totals[0] === undefined
      ? ""
      : `${overlay.rollup === "max" ? "largest" : "total"} ${formatFigure(measure, 0)}`;
  const fold = button(".fold", () => card.classList.toggle("folded"), "▴");
  fold.title = "Fold or unfold this card";
  card.replaceChildren(
    make("div.spread", make("h2", overlay.name), make("span.quiet", whole), fold),
    make("p.quiet", overlay.note),
    swatches(overlay),
    ...(Number.isFinite(high) && !Object.keys(overlay.hues).length
      ? [ramp, make("div.spread.quiet", ...ends.map((end) => make("span", end)))]
      : []),
    ...(rows.length > 1
      ? [plotAlongGraph(measure), make("div.spread.quiet", make("span", "inputs"), make("span", "outputs"))]
      : []),
    make("div.ranked", ...rows, !rows.length && make("p.quiet", "No node has any.")),
  );
}

/** @param {import("../overlay.js").Overlay} overlay */
function swatches({ marks, hues }) {
  const marked = Object.values(marks);
  const chips = Object.entries(hues).map(([word, hue]) => {
    const chip = make("span", `${marked.filter((mark) => mark === word).length} ${word.slice(2)}`);
    [chip.style.background, chip.style.borderColor] = tint(hue);
    return chip;
  });
  return make("div.swatches", ...chips);
}
