// Building the page's elements. Text only ever goes in as text, since names come from the model.

/** @param {string} id */
export const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @param {string} spec A tag and its classes: `div.row.quiet`.
 * @param {...(Node | string | false | null | undefined)} contents
 */
export function make(spec, ...contents) {
  const [tag, ...classes] = spec.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  for (const content of contents) if (content) made.append(content);
  return made;
}

/**
 * @param {string} spec
 * @param {(event: MouseEvent) => void} action
 * @param {...(Node | string | false)} contents
 */
export function button(spec, action, ...contents) {
  return Object.assign(make(`button${spec}`, ...contents), { onclick: action });
}

/**
 * A long name shows its end, which is the part that differs.
 * @param {string} name
 */
export const endOf = (name) => Object.assign(make("span.tail", make("bdi", name)), { title: name });

let hiding = 0;

/**
 * @param {string} message Empty to hide it.
 * @param {number} [seconds] By default it stays.
 */
export function tell(message, seconds) {
  const toast = element("toast");
  toast.textContent = message;
  toast.hidden = !message;
  clearTimeout(hiding);
  if (seconds) hiding = setTimeout(() => (toast.hidden = true), seconds * 1000);
}

/** @param {unknown} error */
export const complain = (error) => tell(error instanceof Error ? error.message : String(error), 10);
