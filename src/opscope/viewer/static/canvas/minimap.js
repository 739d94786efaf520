// The whole picture in a corner, with the part on screen marked. A click or drag moves there.

import { camera, moveTo, toPicture } from "../camera.js";
import { element } from "../widgets/dom.js";
import { paintOf } from "./draw.js";
import { rectOf } from "../picture.js";
import { state } from "../state.js";
import { colours } from "./theme.js";

const [WIDTH, HEIGHT, INSET] = [112, 176, 6];
const canvas = /** @type {HTMLCanvasElement} */ (element("minimap"));
const cached = document.createElement("canvas");
const scale = { x: 1, y: 1, left: 0, top: 0 };
let isStale = true;

export function forgetMinimap() {
  isStale = true;
}

export function drawMinimap() {
  const { picture } = state;
  if (!picture) return;
  const whole = rectOf(picture, 0);
  const [left, top] = toPicture(0, 0);
  const [right, bottom] = toPicture(camera.width, camera.height);
  canvas.hidden = left <= 0 && top <= 0 && right >= whole.width && bottom >= whole.height;
  if (canvas.hidden) return;
  /** @type {(target: HTMLCanvasElement) => CanvasRenderingContext2D} */
  const penFor = (target) => {
    [target.width, target.height] = [WIDTH * devicePixelRatio, HEIGHT * devicePixelRatio];
    const pen = /** @type {CanvasRenderingContext2D} */ (target.getContext("2d"));
    pen.scale(devicePixelRatio, devicePixelRatio);
    return pen;
  };
  if (isStale) {
    isStale = false;
    // Networks are far taller than wide. Drawn to scale, a deep one would be a hairline.
    const across = (WIDTH - 2 * INSET) / whole.width;
    scale.y = Math.min(across, (HEIGHT - 2 * INSET) / whole.height);
    scale.x = Math.min(across, Math.max(scale.y, across * 0.6));
    [scale.left, scale.top] = [(WIDTH - whole.width * scale.x) / 2, (HEIGHT - whole.height * scale.y) / 2];
    const pen = penFor(cached);
    const stride = Math.ceil(picture.shown.length / 4000);
    for (let slot = 1; slot < picture.shown.length; slot += stride) {
      const [box, { x, y, width, height }] = [picture.shown[slot], rectOf(picture, slot)];
      pen.fillStyle = picture.isOpen[slot]
        ? colours().frames[0]
        : paintOf(box)[state.measure?.share(box) ? 0 : 1];
      pen.fillRect(
        scale.left + x * scale.x,
        scale.top + y * scale.y,
        Math.max(1, width * scale.x),
        Math.max(0.6, height * scale.y),
      );
    }
  }
  const pen = penFor(canvas);
  pen.drawImage(cached, 0, 0, WIDTH, HEIGHT);
  const [x1, x2] = [left, right].map((x) => Math.min(WIDTH - 1, Math.max(1, scale.left + x * scale.x)));
  const [y1, y2] = [top, bottom].map((y) => Math.min(HEIGHT - 3, Math.max(1, scale.top + y * scale.y)));
  pen.strokeStyle = colours().accent;
  pen.lineWidth = 1.5;
  pen.strokeRect(x1, y1, x2 - x1, Math.max(2, y2 - y1));
}

canvas.onpointerdown = canvas.onpointermove = (/** @type {PointerEvent} */ event) => {
  if (!event.buttons) return;
  canvas.setPointerCapture(event.pointerId);
  const [x, y] = [(event.offsetX - scale.left) / scale.x, (event.offsetY - scale.top) / scale.y];
  moveTo(camera.width / 2 - x * camera.scale, camera.height / 2 - y * camera.scale, camera.scale);
};
