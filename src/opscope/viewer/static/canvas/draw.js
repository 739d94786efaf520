// Painting what is on screen, with less detail the farther out the camera is.

import { camera, toPicture } from "../camera.js";
import { formatFigure } from "../overlay.js";
import { badgeOf, flowLabel, LINE_HEIGHT, rectOf, STACK_DEPTH, TITLE_HEIGHT } from "../picture.js";
import { boxes, children } from "../scene.js";
import { state } from "../state.js";
import { colours, FONTS, heat, textWidth, tint } from "./theme.js";

/** @import { Picture } from "../picture.js" */
/** @import { Rect } from "../camera.js" */
/** @typedef {CanvasRenderingContext2D} Pen */

const SHAPES_FROM = 0.12;
const TITLES_FROM = 0.3;
const LINES_FROM = 0.5;
const DIMMED = 0.22;
/** The hue of a group that has marked nodes inside. */
const MIXED = 265;

const isTerminal = (/** @type {number} */ box) => boxes.kind[box] === "input" || boxes.kind[box] === "output";
const opacity = (/** @type {number} */ box) => (!state.traced || state.traced.has(box) ? 1 : DIMMED);

/**
 * @param {number} box
 * @returns {[string, string]} Fill and outline.
 */
export function paintOf(box) {
  const { card, cardEdge, terminal, frameEdge } = colours();
  if (isTerminal(box)) return [terminal, terminal];
  if (state.measure) {
    const { marks, hues } = state.measure.overlay;
    if (box in marks) return tint(hues[marks[box]]);
    const share = state.measure.share(box);
    if (share !== null && Object.keys(hues).length) return tint(MIXED);
    return share === null ? [card, frameEdge] : [heat(share), cardEdge];
  }
  if (boxes.colour[box]) return [boxes.colour[box], cardEdge];
  return children[box].length && boxes.hue[box] < 0 ? [card, cardEdge] : tint(boxes.hue[box]);
}

/**
 * @param {Pen} pen
 * @param {Picture} picture
 */
export function drawPicture(pen, picture) {
  const { scale } = camera;
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.fillStyle = colours().paper;
  pen.fillRect(0, 0, camera.width, camera.height);
  // Drawn relative to the view's corner: far down a huge picture, the canvas would lose precision.
  const [left, top] = toPicture(0, 0);
  const view = { x: left, y: top, width: camera.width / scale, height: camera.height / scale };
  pen.scale(scale, scale);
  pen.textBaseline = "middle";
  const [frames, cards] = /** @type {[number, Rect][][]} */ ([[], []]);
  const { rects, shown, isOpen } = picture;
  for (let slot = 1; slot < shown.length; slot++) {
    const y = rects[4 * slot + 1] - top;
    if (y > view.height || y + rects[4 * slot + 3] < 0) continue;
    const rect = { ...rectOf(picture, slot), x: rects[4 * slot] - left, y };
    if (rect.x < view.width && rect.x + rect.width > 0)
      (isOpen[slot] ? frames : cards).push([shown[slot], rect]);
  }
  for (const [box, rect] of frames) if (rect.height * scale > 12) drawFrame(pen, box, rect, view);
  if (scale > 0.02) drawEdges(pen, picture, view);
  if (scale < SHAPES_FROM) drawSpecks(pen, cards);
  else for (const [box, rect] of cards) drawCard(pen, box, rect);
  if (scale >= LINES_FROM) drawShapes(pen, picture, view);
  drawFrameTitles(
    pen,
    frames,
    cards.filter(([box]) => state.selected.has(box)).map(([, rect]) => rect),
  );
  pen.globalAlpha = 1;
}

/** Two tones in turn, so that deep nesting does not darken. */
function frameFill(/** @type {number} */ box) {
  let depth = 0;
  for (let group = boxes.parent[box]; group > 0; group = boxes.parent[group]) depth++;
  return colours().frames[depth % 2];
}

/** @type {(pen: Pen, box: number, rect: Rect, view: Rect) => void} */
function drawFrame(pen, box, { x, y, width, height }, view) {
  const { frameEdge, accent } = colours();
  const [from, to] = [Math.max(y, -50), Math.min(y + height, view.height + 50)];
  pen.globalAlpha = 1;
  pen.beginPath();
  pen.roundRect(x, from, width, to - from, 10);
  pen.fillStyle = frameFill(box);
  pen.fill();
  const selected = state.selected.has(box);
  pen.strokeStyle = selected ? accent : boxes.hue[box] < 0 ? frameEdge : tint(boxes.hue[box])[1];
  pen.lineWidth = (selected ? 2 : 1) / Math.min(1, camera.scale);
  pen.stroke();
}

/**
 * A title stays in sight while its group does, and far out it grows so that it can still be read.
 * @param {Pen} pen
 * @param {[number, Rect][]} frames
 * @param {Rect[]} selected No title may cover these.
 */
function drawFrameTitles(pen, frames, selected) {
  const { faint, accent } = colours();
  const growth = camera.scale < LINES_FROM ? 0.8 / camera.scale : 1;
  /** @type {Rect[]} */
  const taken = [];
  pen.font = FONTS.title;
  for (const [box, rect] of frames) {
    if (rect.height < 60 * growth || taken.length > 150) continue;
    const text = `${boxes.title[box]}  ${badgeOf(box)}`.trimEnd();
    const [width, height] = [(textWidth(text, FONTS.title) + 26) * growth, 20 * growth];
    const place = { x: rect.x + 4, y: Math.max(rect.y + 3, 4), width, height };
    const clashes = (/** @type {Rect} */ t) =>
      t.x < place.x + width && place.x < t.x + t.width && t.y < place.y + height && place.y < t.y + t.height;
    for (let other = taken.find(clashes); other; other = taken.find(clashes))
      place.y = other.y + height + 0.01;
    if (
      selected.some(clashes) ||
      place.y + 2 * height > rect.y + rect.height ||
      (growth > 1 && (place.y > Math.max(rect.y, 0) + 3 * height || width > 2 * rect.width))
    )
      continue;
    taken.push(place);
    pen.save();
    pen.translate(place.x, place.y);
    pen.scale(growth, growth);
    [pen.fillStyle, pen.globalAlpha] = [frameFill(box), 1];
    pen.beginPath();
    pen.roundRect(0, 1, width / growth, 18, 6);
    pen.fill();
    [pen.fillStyle, pen.strokeStyle, pen.globalAlpha] = [state.hovered === box ? accent : faint, faint, 1];
    drawChevron(pen, 11, 10, true);
    pen.fillText(text, 21, 10.5);
    pen.restore();
  }
}

/** @type {(pen: Pen, x: number, y: number, isOpen: boolean) => void} */
function drawChevron(pen, x, y, isOpen) {
  pen.beginPath();
  for (const [along, across] of [[-2, -4], [2, 0], [-2, 4]]) pen.lineTo(x + (isOpen ? across : along), y + (isOpen ? along : across)); // prettier-ignore
  pen.lineWidth = 1.5;
  pen.stroke();
}

/** @type {(pen: Pen, picture: Picture, view: Rect) => void} */
function drawEdges(pen, { segments, shown, slotOf }, view) {
  const { edge, accent } = colours();
  const lit = new Set([...state.selected, state.hovered].map((box) => slotOf[box]));
  const strokes = [0, 1, 2].map(() => ({ lines: new Path2D(), arrows: new Path2D() }));
  for (let at = 0; at < segments.length; at += 7) {
    const [y1, y2] = [segments[at + 2] - view.y, segments[at + 4] - view.y];
    if (y1 > view.height + 30 || y2 < -30) continue;
    const [net, x1, x2, bulge] = [
      segments[at],
      segments[at + 1] - view.x,
      segments[at + 3] - view.x,
      segments[at + 5],
    ];
    if (Math.min(x1, x2) > view.width || Math.max(x1, x2) < 0) continue;
    const { lines, arrows } = strokes[opacity(shown[net]) < 1 ? 0 : lit.has(net) ? 2 : 1];
    lines.moveTo(x1, y1);
    if (bulge) lines.bezierCurveTo(x1, y1 + bulge, x2, y2 + bulge, x2, y2);
    else if (Math.abs(x1 - x2) < 0.01 || camera.scale < SHAPES_FROM) lines.lineTo(x2, y2);
    else {
      const end = y2 - Math.min(6, (y2 - y1) / 4);
      lines.bezierCurveTo(x1, y1 + (end - y1) * 0.75, x2, y1 + (end - y1) * 0.3, x2, end);
      lines.lineTo(x2, y2);
    }
    if (!segments[at + 6] || camera.scale < TITLES_FROM) continue;
    arrows.moveTo(x2, y2);
    arrows.lineTo(x2 - 3.5, y2 - 6.5);
    arrows.lineTo(x2 + 3.5, y2 - 6.5);
  }
  strokes.forEach(({ lines, arrows }, kind) => {
    pen.globalAlpha = kind ? 1 : DIMMED;
    pen.strokeStyle = pen.fillStyle = kind === 2 ? accent : edge;
    pen.lineWidth = Math.max(kind === 2 ? 1.8 : 1.2, 0.7 / camera.scale);
    pen.stroke(lines);
    pen.fill(arrows);
  });
}

/** Far out, a box is a dab of colour. Of those that fall on one pixel, one is enough. */
function drawSpecks(/** @type {Pen} */ pen, /** @type {[number, Rect][]} */ cards) {
  const pixel = 1 / camera.scale;
  const painted = new Set();
  for (const [box, { x, y, width, height }] of cards) {
    const spot = Math.round(y / pixel) * 8192 + Math.round(x / pixel);
    const selected = state.selected.has(box);
    if (painted.has(spot) && !selected) continue;
    painted.add(spot);
    pen.globalAlpha = opacity(box);
    pen.fillStyle = selected ? colours().accent : paintOf(box)[state.measure?.share(box) ? 0 : 1];
    pen.fillRect(x, y, Math.max(width, 2 * pixel), Math.max(height, pixel));
  }
}

/** @type {(pen: Pen, box: number, rect: Rect) => void} */
function drawCard(pen, box, { x, y, width, height }) {
  const { ink, faint, accent, onTerminal, paper } = colours();
  const [fill, outline] = paintOf(box);
  const [isGroup, badge, lines] = [children[box].length > 0, badgeOf(box), boxes.lines[box]];
  const selected = state.selected.has(box);
  const isRound = isTerminal(box) || boxes.kind[box] === "port";
  pen.globalAlpha = opacity(box);
  pen.fillStyle = fill;
  pen.strokeStyle = selected || state.hovered === box ? accent : outline;
  pen.lineWidth = selected ? 2.5 : 1;
  pen.setLineDash(boxes.tier[box] ? [3, 2] : []);
  for (const sheet of badge ? [2, 1, 0] : [0]) {
    pen.beginPath();
    pen.roundRect(
      x + 5 * sheet,
      y + (STACK_DEPTH / 2) * sheet,
      width - 10 * sheet,
      height - (badge ? STACK_DEPTH : 0),
      isRound ? 14 : isGroup ? 9 : 6,
    );
    pen.fill();
    pen.stroke();
  }
  pen.setLineDash([]);
  if (camera.scale < TITLES_FROM) return;

  const middle = y + TITLE_HEIGHT / 2 + (isGroup ? 3.5 : 0.5);
  const left = isRound ? x + width / 2 : x + 12;
  pen.textAlign = isRound ? "center" : "left";
  pen.font = FONTS.title;
  pen.fillStyle = isTerminal(box) ? onTerminal : ink;
  pen.fillText(boxes.title[box], left + (isGroup ? 14 : 0), middle);
  pen.strokeStyle = faint;
  if (isGroup) drawChevron(pen, x + 15, middle - 0.5, false);
  if (badge) {
    const room = textWidth(badge, FONTS.title) + 12;
    pen.beginPath();
    pen.roundRect(x + width - room - 8, middle - 10, room, 19, 10);
    pen.fillStyle = accent;
    pen.fill();
    pen.fillStyle = paper;
    pen.fillText(badge, x + width - room - 2, middle);
  }
  if (camera.scale >= LINES_FROM) {
    pen.font = FONTS.line;
    pen.fillStyle = isTerminal(box) ? onTerminal : state.measure?.share(box) ? ink : faint;
    lines.forEach((line, at) => pen.fillText(line, left, middle + 16 + at * LINE_HEIGHT));
    const aside = isGroup || isRound ? "" : asideOf(box);
    pen.textAlign = "right";
    if (textWidth(aside, FONTS.line) + textWidth(boxes.title[box], FONTS.title) < width - 26)
      pen.fillText(aside, x + width - 10, middle);
    const figure = state.measure?.totals[box];
    pen.fillStyle = ink;
    if (state.measure && figure !== undefined && figure !== 0)
      pen.fillText(
        state.measure.overlay.marks[box]?.[0] ?? formatFigure(state.measure, box),
        x + width - 2,
        y - 7,
      );
  }
  pen.textAlign = "left";
}

/** A node's one small constant, such as the exponent of a Pow. */
function asideOf(/** @type {number} */ box) {
  const literals = boxes.reads[box].flatMap((value) => state.types?.literals[value] ?? []);
  return literals.length === 1 ? literals[0] : "";
}

/** @type {(pen: Pen, picture: Picture, view: Rect) => void} */
function drawShapes(pen, { labels, carries, shown }, view) {
  if (!state.types) return;
  Object.assign(pen, { font: FONTS.edge, fillStyle: colours().faint, lineWidth: 3, lineJoin: "round" });
  for (let at = 0; at < labels.length; at += 4) {
    const [net, x, y, room] = [labels[at], labels[at + 1] - view.x, labels[at + 2] - view.y, labels[at + 3]];
    if (y < -10 || y > view.height + 10 || boxes.kind[shown[net]] === "input") continue;
    let text = flowLabel(carries[net]);
    while (text.length > 1 && textWidth(text, FONTS.edge) > room)
      text = `${text.slice(0, Math.min(40, text.length - 2))}…`;
    pen.globalAlpha = opacity(shown[net]);
    const group = boxes.parent[shown[net]];
    pen.strokeStyle = group ? frameFill(group) : colours().paper;
    pen.strokeText(text, x, y);
    pen.fillText(text, x, y);
  }
}
