// A value that may be long: a few lines of it, and buttons to read it whole and to copy it.

import { copyText, create, createButton, showError, showToast } from "./dom.js";

const MAX_SHORT_LENGTH = 72;

/**
 * The element for a value's text.
 * @param {string} text
 * @param {() => Promise<string | undefined>} [fetchWhole] For a text that has been cut short.
 */
export function createLongText(text, fetchWhole) {
  const code = create("code", text);
  if (text.length <= MAX_SHORT_LENGTH && !fetchWhole) return code;
  code.classList.add("clamped");
  const whole = async () => (await fetchWhole?.()) ?? text;

  async function toggle() {
    const isWhole = code.classList.toggle("whole");
    showButton.textContent = isWhole ? "Show less" : "Show whole";
    code.textContent = isWhole ? await whole() : text;
  }

  async function copy() {
    if (await copyText(await whole())) return showToast("Copied.", 2);
    if (!code.classList.contains("whole")) await toggle();
    getSelection()?.selectAllChildren(code);
    showToast("This page may not use the clipboard. The text is selected: press Ctrl+C.", 6);
  }

  const showButton = createButton(".text-link", () => toggle().catch(showError), "Show whole");
  const copyButton = createButton(".text-link", () => copy().catch(showError), "Copy");
  return create("div.long", code, showButton, copyButton);
}
