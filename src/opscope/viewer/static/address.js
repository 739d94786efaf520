// The selection and the overlay in the URL's fragment, so that a link or a reload shows the same.

import { openAncestors, reveal, select } from "./actions.js";
import { boxCount, boxes, pageData } from "./scene.js";
import { state } from "./state.js";
import { chooseOverlay } from "./widgets/legend.js";

const MAX_BOXES_IN_ADDRESS = 200;

/** Writes the state to the URL. A box goes by name where it can, so that a link outlives small changes. */
export function writeAddress() {
  const parameters = new URLSearchParams();
  for (const box of [...state.selected].slice(0, MAX_BOXES_IN_ADDRESS)) {
    const name = boxes.name[box];
    if (name && boxes.name.indexOf(name) === box) parameters.append("select", name);
    else parameters.append("box", String(box));
  }
  if (state.heatmap) parameters.set("overlay", state.heatmap.overlay.name);
  try {
    history.replaceState(null, "", `#${parameters}`);
  } catch {
    // A notebook's frame has no address.
  }
}

/** Shows what the URL names. A page that is loaded without a fragment opens at its focus. */
export async function readAddress() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const byName = parameters.getAll("select").map((name) => boxes.name.indexOf(name));
  const byNumber = parameters.getAll("box").map(Number);
  let selection = [...byName, ...byNumber].filter(
    (box) => Number.isInteger(box) && box > 0 && box < boxCount,
  );
  const isLoading = !document.documentElement.dataset.ready;
  if (isLoading && !location.hash) {
    pageData.focus.forEach(openAncestors);
    selection = pageData.focus.slice(0, 1);
  }
  if (selection.length > 0) await reveal(selection, { smooth: false });
  else if (state.selected.size > 0) select([]);

  const overlayName = parameters.get("overlay");
  const overlay = overlayName === null ? pageData.firstOverlay : pageData.overlays.indexOf(overlayName);
  if (overlay >= 0) chooseOverlay(overlay);
}
