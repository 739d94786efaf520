// What is on screen as an SVG or PNG file, under a title and with the overlay's legend.

import { camera } from "../camera.js";
import { markKey } from "../canvas/appearance.js";
import { drawPicture } from "../canvas/draw.js";
import { colours, FONTS, rampColour, textWidth } from "../canvas/theme.js";
import { formatNumber, rampStops } from "../overlay.js";
import { OUTLIER } from "../ramp.js";
import { pageData } from "../scene.js";
import { notify, state } from "../state.js";
import { byId, saveFile, showError, showToast } from "../widgets/dom.js";
import { SvgContext } from "./svg_context.js";

/** @import { Heatmap } from "../overlay.js" */

const HEADLINE_HEIGHT = 48;
const FINDING_HEIGHT = 20;
const findings = pageData.report?.brief ?? [];
const TITLE_HEIGHT = HEADLINE_HEIGHT + findings.length * FINDING_HEIGHT;
const LEGEND_HEIGHT = 34;
const NOTES_HEIGHT = 24;
const ASPECT_RATIO = 16 / 9;
const PADDING = 18;
const RAMP_WIDTH = 160;
const PNG_SCALE = 2;

/**
 * Hands the picture to the browser as a file.
 * @param {"svg" | "png"} kind
 */
export async function exportPicture(kind) {
  const height = TITLE_HEIGHT + camera.height + (state.heatmap ? LEGEND_HEIGHT : 0) + NOTES_HEIGHT;
  const width = Math.max(camera.width, Math.round(height * ASPECT_RATIO));
  let blob;
  if (kind === "svg") {
    const recorder = new SvgContext(width, height);
    drawSlide(/** @type {any} */ (recorder), width);
    blob = new Blob([String(recorder)], { type: "image/svg+xml" });
  } else {
    const canvas = new OffscreenCanvas(width * PNG_SCALE, height * PNG_SCALE);
    const context = /** @type {any} */ (canvas.getContext("2d"));
    context.scale(PNG_SCALE, PNG_SCALE);
    drawSlide(context, width);
    blob = await canvas.convertToBlob().catch(showError);
  }
  if (!blob) return;
  const name = `${pageData.scene.title.replace(/\.\w+$/, "")}.${kind}`;
  saveFile(blob, name);
  showToast(`Handed ${name} to the browser's downloads.`, 4);
}

/**
 * Draws a slide. One that is wider than the canvas also shows what lies to either side.
 * @param {CanvasRenderingContext2D} context
 * @param {number} width
 */
function drawSlide(context, width) {
  if (!state.picture) return;
  const onScreen = { ...camera };
  Object.assign(camera, { width, x: camera.x + (width - camera.width) / 2 });
  context.save();
  context.translate(0, TITLE_HEIGHT);
  drawPicture(context, state.picture);
  context.restore();

  const { card, text, mutedText, tones } = colours();
  context.textBaseline = "middle";
  context.fillStyle = card;
  context.fillRect(0, 0, camera.width, TITLE_HEIGHT);
  const { title, facts } = pageData.scene;
  const [headline, style] = pageData.report?.headline ?? [title, ""];
  const subtitle = pageData.report ? pageData.report.subject || title : facts;
  const x = write(context, headline, PADDING, HEADLINE_HEIGHT / 2, FONTS.headline, tones[style] ?? text);
  write(context, subtitle, x, HEADLINE_HEIGHT / 2, FONTS.title, mutedText);
  findings.forEach((line, index) => {
    write(context, line, PADDING, HEADLINE_HEIGHT + index * FINDING_HEIGHT + 2, FONTS.line, text);
  });

  let top = TITLE_HEIGHT + camera.height;
  context.fillStyle = card;
  context.fillRect(0, top, width, LEGEND_HEIGHT + NOTES_HEIGHT);
  if (state.heatmap) {
    drawLegend(context, state.heatmap, top);
    top += LEGEND_HEIGHT;
  }
  write(context, byId("symbols").textContent ?? "", PADDING, top + 10, FONTS.line, mutedText);
  Object.assign(camera, onScreen);
  notify("canvas"); // the titles' places are those of the last drawing
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Heatmap} heatmap
 * @param {number} top
 */
function drawLegend(context, heatmap, top) {
  const { overlay, ramp } = heatmap;
  const { text, mutedText } = colours();
  const y = top + LEGEND_HEIGHT / 2 + 2;
  let x = write(context, overlay.name, PADDING, y, FONTS.title, text);
  const swatches = markKey(heatmap).map(([label, { outline }]) => [label, outline]);
  if (swatches.length === 0 && Number.isFinite(ramp.high)) {
    x = write(context, formatNumber(ramp.low, overlay.unit), x, y, FONTS.line, text) - 6;
    const stops = rampStops(ramp, RAMP_WIDTH / 5);
    for (const [index, colour] of stops.entries()) {
      context.fillStyle = colour;
      context.fillRect(x + 5 * index, y - 5, 5.5, 10);
    }
    const end = formatNumber(ramp.high, overlay.unit) + (ramp.isLogarithmic ? ", log scale" : "");
    x = write(context, end, x + RAMP_WIDTH + 6, y, FONTS.line, text);
  }
  if (ramp.hasOutliers && swatches.length === 0) swatches.push(["far beyond", rampColour(OUTLIER)]);
  for (const [label, colour] of swatches) {
    context.fillStyle = colour;
    context.fillRect(x, y - 5, 10, 10);
    x = write(context, label, x + 15, y, FONTS.line, text);
  }
  write(context, overlay.note, x, y, FONTS.line, mutedText);
}

/**
 * Writes a text, and returns the x at which the next may start.
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {string} font
 * @param {string} colour
 */
function write(context, text, x, y, font, colour) {
  context.font = font;
  context.fillStyle = colour;
  context.fillText(text, x, y);
  return x + textWidth(text, font) + 14;
}
