// The part of a canvas's context that the drawing uses, recorded as SVG. So both come from the same code.

const NAMESPACE = "http://www.w3.org/2000/svg";
const ANCHORS = /** @type {Record<string, string>} */ ({ left: "start", center: "middle", right: "end" });
const FONT = /^(?:(?<weight>\d+) )?(?<size>[\d.]+)px (?<family>.*)$/;
/** What XML cannot hold. */
const NOT_XML = /[\p{Cc}\p{Cs}\ufffe\uffff]/gu;

const colourContext = /** @type {CanvasRenderingContext2D} */ (
  document.createElement("canvas").getContext("2d")
);

/** Stands in for a `Path2D`. */
class SvgPath {
  data = "";

  /** @param {number[]} point */
  moveTo(...point) {
    this.#add("M", point);
  }

  /** @param {number[]} point */
  lineTo(...point) {
    this.#add(this.data ? "L" : "M", point);
  }

  /** @param {number[]} points */
  bezierCurveTo(...points) {
    this.#add("C", points);
  }

  /** @param {number[]} rect x, y, width, height and the corners' radius. */
  roundRect(...[x, y, width, height, radius]) {
    const r = Math.min(radius, width / 2, height / 2);
    const corners = [
      [x + width - r, y, x + width, y + r],
      [x + width, y + height - r, x + width - r, y + height],
      [x + r, y + height, x, y + height - r],
      [x, y + r, x + r, y],
    ];
    this.moveTo(x + r, y);
    for (const [x1, y1, x2, y2] of corners) {
      this.lineTo(x1, y1);
      this.#add("A", [r, r, 0, 0, 1, x2, y2]);
    }
    this.data += "Z";
  }

  /**
   * @param {string} command
   * @param {number[]} numbers
   */
  #add(command, numbers) {
    this.data += command + numbers.map((number) => Number(number.toFixed(2))).join(" ");
  }
}

/** Stands in for a `CanvasRenderingContext2D`. Text is always centred on its y. */
export class SvgContext {
  fillStyle = "#000";
  strokeStyle = "#000";
  lineWidth = 1;
  globalAlpha = 1;
  font = "";
  textAlign = "left";
  #svg = document.createElementNS(NAMESPACE, "svg");
  #path = new SvgPath();
  #dashes = "";
  #matrix = new DOMMatrix();
  /** @type {{properties: object, matrix: DOMMatrix}[]} */
  #saved = [];

  /**
   * @param {number} width
   * @param {number} height
   */
  constructor(width, height) {
    const attributes = { width, height, viewBox: `0 0 ${width} ${height}` };
    for (const [name, value] of Object.entries(attributes)) this.#svg.setAttribute(name, String(value));
  }

  /** The SVG file's text. */
  toString() {
    return new XMLSerializer().serializeToString(this.#svg);
  }

  createPath() {
    return new SvgPath();
  }

  save() {
    this.#saved.push({ properties: { ...this }, matrix: this.#matrix });
  }

  restore() {
    const saved = this.#saved.pop();
    Object.assign(this, saved?.properties);
    this.#matrix = saved?.matrix ?? this.#matrix;
  }

  /** @param {number[]} factors */
  scale(...[x, y]) {
    this.#matrix = this.#matrix.scale(x, y);
  }

  /** @param {number[]} offset */
  translate(...[x, y]) {
    this.#matrix = this.#matrix.translate(x, y);
  }

  /** @param {number[]} lengths */
  setLineDash(lengths) {
    this.#dashes = lengths.join(" ");
  }

  beginPath() {
    this.#path = new SvgPath();
  }

  /** @param {number[]} point */
  lineTo(...point) {
    this.#path.lineTo(...point);
  }

  /** @param {number[]} rect */
  roundRect(...rect) {
    this.#path.roundRect(...rect);
  }

  /** @param {number[]} rect */
  fillRect(...[x, y, width, height]) {
    this.#add("rect", { x, y, width, height, fill: plainColour(this.fillStyle) });
  }

  fill(path = this.#path) {
    if (path.data) this.#add("path", { d: path.data, fill: plainColour(this.fillStyle) });
  }

  stroke(path = this.#path) {
    if (path.data) this.#add("path", { d: path.data, ...this.#outline(), "stroke-dasharray": this.#dashes });
  }

  /** @param {[text: string, x: number, y: number]} place */
  fillText(...place) {
    this.#addText(...place, { fill: plainColour(this.fillStyle) });
  }

  /** @param {[text: string, x: number, y: number]} place */
  strokeText(...place) {
    this.#addText(...place, { ...this.#outline(), "stroke-linejoin": "round" });
  }

  #outline() {
    return { fill: "none", stroke: plainColour(this.strokeStyle), "stroke-width": this.lineWidth };
  }

  /**
   * @param {string} text
   * @param {number} x
   * @param {number} y
   * @param {Record<string, string | number>} paint
   */
  #addText(text, x, y, paint) {
    if (!text) return;
    const { weight = "", size = "11", family = "" } = FONT.exec(this.font)?.groups ?? {};
    const font = { "font-family": family, "font-size": size, "font-weight": weight };
    // Office programs ignore `dominant-baseline`.
    const place = { x, y: y + 0.33 * Number(size), "text-anchor": ANCHORS[this.textAlign] };
    this.#add("text", { ...place, ...font, ...paint }).textContent = text.replace(NOT_XML, "\ufffd");
  }

  /**
   * @param {string} tag
   * @param {Record<string, string | number>} attributes Empty ones are left out.
   */
  #add(tag, attributes) {
    const element = document.createElementNS(NAMESPACE, tag);
    const common = { transform: String(this.#matrix), opacity: this.globalAlpha < 1 ? this.globalAlpha : "" };
    for (const [name, value] of Object.entries({ ...attributes, ...common })) {
      if (value !== "") element.setAttribute(name, String(value));
    }
    return this.#svg.appendChild(element);
  }
}

/**
 * A colour as `#rrggbb`, which every program reads.
 * @param {string} colour
 */
function plainColour(colour) {
  colourContext.fillStyle = colour;
  return colourContext.fillStyle;
}
