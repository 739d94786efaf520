// Building the page's elements. Text only ever goes in as text, since names come from the model.

/** @typedef {Node | string | null | undefined} Content null, undefined and "" add nothing. */

const ERROR_SECONDS = 10;
let toastTimer = 0;

/**
 * An element of index.html.
 * @param {string} id
 */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * A new element.
 * @param {string} selector A tag and its classes: `div.row.quiet`.
 * @param {...Content} contents
 */
export function create(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const content of contents) {
    if (content) element.append(content);
  }
  return element;
}

/**
 * A new button.
 * @param {string} classes Each with its dot: `.row.link`.
 * @param {(event: MouseEvent) => void} onClick
 * @param {...Content} contents
 */
export function createButton(classes, onClick, ...contents) {
  const button = create(`button${classes}`, ...contents);
  button.onclick = onClick;
  return button;
}

/**
 * A name on one line. A long one shows its end, which is the part that differs, and all of it as a tooltip.
 * @param {string} name
 */
export function createName(name) {
  const span = create("span.tail", create("bdi", name));
  span.title = name;
  return span;
}

/**
 * Clears a canvas and sizes it for the screen's resolution. Returns a context that draws in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function resetCanvas(canvas, width, height) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/**
 * Shows a short message at the bottom of the canvas, in place of any earlier one.
 * @param {string} message Empty to show none.
 * @param {number} [seconds] By default it stays.
 */
export function showToast(message, seconds) {
  const toast = byId("toast");
  toast.textContent = message;
  toast.hidden = !message;
  clearTimeout(toastTimer);
  if (seconds) {
    toastTimer = setTimeout(() => {
      toast.hidden = true;
    }, seconds * 1000);
  }
}

/** Takes away the message, if there is one. */
export function hideToast() {
  showToast("");
}

/**
 * Shows an error's message for a while.
 * @param {unknown} error
 */
export function showError(error) {
  showToast(error instanceof Error ? error.message : String(error), ERROR_SECONDS);
}

/**
 * Puts a text on the clipboard. Resolves to false if the page has none, as without a secure origin.
 * @param {string} text
 */
export async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return false;
  }
}

/**
 * Hands a file to the browser, which may save it or ask the user first.
 * @param {Blob} blob
 * @param {string} name
 */
export function saveFile(blob, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000); // the browser has read it by then
}
