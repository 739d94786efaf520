// Moving the selection with the arrow keys.

import { reveal } from "./actions.js";
import { rectOfSlot } from "./picture.js";
import { inputsAndOutputs, isGroup, readersOf, values, withDescendants } from "./scene.js";
import { firstSelected, isInShownTier, state } from "./state.js";

/** @import { Picture } from "./picture.js" */

/** @type {number[]} The boxes that the arrows have left, so that the opposite arrow leads back. */
let trail = [];
let lastReached = -1;

/**
 * Moves the selection up or down along an edge, or sideways to a neighbour in about the same row.
 * From a node, an edge is followed into a folded group. From a group, the walk stays among what is visible.
 * @param {number} dx -1, 0 or 1.
 * @param {number} dy Likewise. Just one of the two is 0.
 */
export function moveSelection(dx, dy) {
  const { picture } = state;
  const current = firstSelected();
  if (!picture || picture.slotOf[current] < 0) return;
  const origin = centreOf(picture, current);
  let candidates = dy ? linkedBoxes(current, dy) : boxesBeside(picture, origin.x, dx);
  if (isGroup(current)) candidates = candidates.map((box) => picture.shown[picture.slotOf[box]]);
  const verticalWeight = dy ? 1 : 4; // so that a sideways step keeps to its row

  /** @param {number} box */
  const distance = (box) => {
    const { x, y } = centreOf(picture, box);
    return Math.hypot(x - origin.x, (y - origin.y) * verticalWeight);
  };
  const [nearest] = candidates.sort((a, b) => distance(a) - distance(b));
  if (nearest === undefined) return;
  if (current !== lastReached || !dy) trail = [];
  const previous = trail.at(-1) ?? -1;
  lastReached = candidates.includes(previous) ? previous : nearest;
  if (lastReached === previous) trail.pop();
  else trail.push(current);
  reveal([lastReached]);
}

/**
 * The boxes that an edge joins to this one: its consumers if `dy` is positive, or else its producers.
 * @param {number} box
 * @param {number} dy
 */
function linkedBoxes(box, dy) {
  const { inputs, outputs } = inputsAndOutputs(box);
  const linked = dy > 0 ? outputs.flatMap(readersOf) : inputs.map((value) => values.producer[value]);
  const inside = withDescendants([box]);
  return linked.filter((other) => other >= 0 && !inside.has(other) && isInShownTier(other));
}

/**
 * The closed boxes to the right of `x` if `dx` is positive, or else to its left.
 * @param {Picture} picture
 * @param {number} x
 * @param {number} dx
 */
function boxesBeside(picture, x, dx) {
  return picture.shown.filter(
    (box, slot) => !picture.isOpen[slot] && (centreOf(picture, box).x - x) * dx > 1,
  );
}

/**
 * The centre of a box, or of the closed group around it.
 * @param {Picture} picture
 * @param {number} box
 */
function centreOf(picture, box) {
  const { x, y, width, height } = rectOfSlot(picture, picture.slotOf[box]);
  return { x: x + width / 2, y: y + height / 2 };
}
