// Colours and fonts of the canvas. The page's own are in style.css.

const FAMILY = 'Inter, system-ui, -apple-system, "Segoe UI", Roboto, sans-serif';
export const FONTS = { title: `600 13px ${FAMILY}`, line: `11px ${FAMILY}`, edge: `10px ${FAMILY}` };

const LIGHT = {
  paper: "#f7f8fa", ink: "#1b2230", faint: "#5d6879", edge: "#98a2b3", accent: "#2563eb", card: "#ffffff",
  cardEdge: "#7d8899", frames: ["#edf0f5", "#f9fafc"], frameEdge: "#cfd5df", terminal: "#273142", onTerminal: "#ffffff",
}; // prettier-ignore
const DARK = {
  paper: "#12151b", ink: "#e8ecf3", faint: "#9aa6b8", edge: "#5f6b7e", accent: "#6ea2ff", card: "#232935",
  cardEdge: "#7b879b", frames: ["#1a1f29", "#14181f"], frameEdge: "#343c4b", terminal: "#d5dce8", onTerminal: "#12151b",
}; // prettier-ignore

export const isDark = () => document.documentElement.dataset.theme === "dark";
export const colours = () => (isDark() ? DARK : LIGHT);

/**
 * @param {number} hue -1 for grey.
 * @returns {[string, string]} Fill and outline.
 */
export function tint(hue) {
  const [h, s] = hue < 0 ? [218, 0.18] : [hue, 1];
  if (isDark())
    return [`hsl(${h} ${42 * s}% ${hue < 0 ? 17 : 23}%)`, `hsl(${h} ${50 * s}% ${hue < 0 ? 34 : 50}%)`];
  return [`hsl(${h} ${88 * s}% ${hue < 0 ? 97 : 91}%)`, `hsl(${h} ${58 * s}% ${hue < 0 ? 72 : 64}%)`];
}

/**
 * A ramp whose lightness alone tells the order, and on which the ink stays readable.
 * @param {number} share From 0 to 1.
 */
export function heat(share) {
  const step = Math.round(share * 32) / 32;
  return isDark()
    ? `hsl(${46 - 42 * step} ${30 + 55 * step}% ${17 + 27 * step}%)`
    : `hsl(${52 - 46 * step} 96% ${92 - 28 * step}%)`;
}

/** @param {boolean} [dark] By default what the user chose last, or else the system's. */
export function setTheme(dark) {
  try {
    if (dark !== undefined) localStorage.setItem("opscope-theme", dark ? "dark" : "light");
    const stored = localStorage.getItem("opscope-theme");
    if (stored) dark = stored === "dark";
  } catch {
    // A notebook's frame has no storage.
  }
  dark ??= matchMedia("(prefers-color-scheme: dark)").matches;
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
/** @type {Map<string, Map<string, number>>} */
const measured = new Map(Object.values(FONTS).map((font) => [font, new Map()]));

/**
 * @param {string} text
 * @param {string} font One of FONTS.
 */
export function textWidth(text, font) {
  const known = measured.get(font);
  const remembered = known?.get(text);
  if (remembered !== undefined) return remembered;
  ruler.font = font;
  const { width } = ruler.measureText(text);
  known?.set(text, width);
  return width;
}
