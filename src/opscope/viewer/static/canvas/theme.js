// Colours and fonts of the canvas. The page's own are in style.css.

/** @typedef {{fill: string, outline: string}} BoxColours */

const FONT_FAMILY = 'Inter, system-ui, -apple-system, "Segoe UI", Roboto, sans-serif';
export const FONTS = {
  title: `600 13px ${FONT_FAMILY}`,
  line: `11px ${FONT_FAMILY}`,
  headline: `600 18px ${FONT_FAMILY}`,
};

// A card is a closed box, a frame is an open group, and a terminal is an input or output of the model.
const LIGHT = {
  background: "#f7f8fa",
  text: "#1b2230",
  mutedText: "#5d6879",
  edge: "#98a2b3",
  accent: "#2563eb",
  card: "#ffffff",
  cardOutline: "#7d8899",
  frames: ["#edf0f5", "#f9fafc"],
  frameOutline: "#cfd5df",
  terminal: "#273142",
  terminalText: "#ffffff",
  tones: /** @type {Record<string, string>} */ ({ good: "#1a7f37", bad: "#cf222e", op: "#9a6700" }),
};
const DARK = {
  background: "#12151b",
  text: "#e8ecf3",
  mutedText: "#9aa6b8",
  edge: "#5f6b7e",
  accent: "#6ea2ff",
  card: "#232935",
  cardOutline: "#7b879b",
  frames: ["#1a1f29", "#14181f"],
  frameOutline: "#343c4b",
  terminal: "#d5dce8",
  terminalText: "#12151b",
  tones: /** @type {Record<string, string>} */ ({ good: "#56d364", bad: "#ff7b72", op: "#e3b341" }),
};
const LIGHT_GREY = { fill: "hsl(218 15.84% 97%)", outline: "hsl(218 10.44% 72%)" };
const DARK_GREY = { fill: "hsl(218 7.56% 17%)", outline: "hsl(218 9% 34%)" };

const RAMP_STEPS = 32;
const STORAGE_KEY = "opscope-theme";

/** Whether the dark theme is on. */
export function isDark() {
  return document.documentElement.dataset.theme === "dark";
}

/**
 * Turns a theme on, and remembers it if the user chose it.
 * @param {boolean} [dark] By default what the user chose last, or else the system's.
 */
export function setTheme(dark) {
  try {
    if (dark !== undefined) localStorage.setItem(STORAGE_KEY, dark ? "dark" : "light");
    const stored = localStorage.getItem(STORAGE_KEY);
    if (stored) dark = stored === "dark";
  } catch {
    // A notebook's frame has no storage.
  }
  dark ??= matchMedia("(prefers-color-scheme: dark)").matches;
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

/** The present theme's colours. */
export function colours() {
  return isDark() ? DARK : LIGHT;
}

/**
 * The colours of a box with this hue.
 * @param {number} hue In degrees, or -1 for grey.
 * @returns {BoxColours}
 */
export function coloursForHue(hue) {
  if (hue < 0) return isDark() ? DARK_GREY : LIGHT_GREY;
  if (isDark()) return { fill: `hsl(${hue} 42% 23%)`, outline: `hsl(${hue} 50% 50%)` };
  return { fill: `hsl(${hue} 88% 91%)`, outline: `hsl(${hue} 58% 64%)` };
}

/**
 * A colour of the overlays' ramp. Its lightness alone tells the order, and text stays readable on it.
 * @param {number} position From -1 to 1, or beyond for an outlier.
 */
export function rampColour(position) {
  const level = Math.round(position * RAMP_STEPS) / RAMP_STEPS;
  if (level > 1) return isDark() ? "hsl(290 55% 42%)" : "hsl(290 85% 76%)";
  if (level < 0 && isDark()) return `hsl(212 ${30 - 50 * level}% ${17 - 25 * level}%)`;
  if (level < 0) return `hsl(212 90% ${94 + 28 * level}%)`;
  if (isDark()) return `hsl(${46 - 42 * level} ${30 + 55 * level}% ${17 + 27 * level}%)`;
  return `hsl(${52 - 46 * level} 96% ${92 - 28 * level}%)`;
}

const measuringCanvas = document.createElement("canvas");
const measuringContext = /** @type {CanvasRenderingContext2D} */ (measuringCanvas.getContext("2d"));
/** @type {Map<string, Map<string, number>>} By font, and then by text. */
const widthCache = new Map(Object.values(FONTS).map((font) => [font, new Map()]));

/**
 * The width of a text in pixels. Each is measured once.
 * @param {string} text
 * @param {string} font One of `FONTS`.
 */
export function textWidth(text, font) {
  const widths = widthCache.get(font);
  const cached = widths?.get(text);
  if (cached !== undefined) return cached;
  measuringContext.font = font;
  const { width } = measuringContext.measureText(text);
  widths?.set(text, width);
  return width;
}
