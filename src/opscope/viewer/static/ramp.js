// Choosing a colour ramp that suits an overlay's numbers.

/**
 * @typedef {object} Ramp
 * @property {number} low
 * @property {number} high
 * @property {boolean} isLogarithmic
 * @property {boolean} hasOutliers Whether some numbers lie beyond its ends, and have a colour of their own.
 */

/** The position of what lies beyond the ramp. */
export const OUTLIER = 2;
/** The largest magnitudes are outliers if they are this many times the next, and few. */
const OUTLIER_FACTOR = 30;
const MAX_OUTLIER_SHARE = 0.2;

/**
 * A ramp for these numbers. With both signs, it has 0 in its middle.
 * @param {number[]} numbers None is 0 or NaN.
 * @param {boolean} reachesLargest Whether outliers are what matters, so that the ramp must end at them.
 * @returns {Ramp}
 */
export function fitRamp(numbers, reachesLargest) {
  const magnitudes = numbers.filter(Number.isFinite).map(Math.abs);
  magnitudes.sort((a, b) => b - a);
  let high = magnitudes[0] ?? NaN;
  const maxOutliers = reachesLargest ? 0 : magnitudes.length * MAX_OUTLIER_SHARE;
  for (let count = 1; count <= maxOutliers; count++) {
    if (magnitudes[count - 1] > OUTLIER_FACTOR * magnitudes[count]) high = magnitudes[count];
  }
  const hasOutliers = numbers.some((number) => !(Math.abs(number) <= high));
  const onRamp = numbers.filter((number) => Math.abs(number) <= high);
  if (onRamp.some((number) => number < 0)) {
    return {
      low: -high,
      high: onRamp.some((number) => number > 0) ? high : 0,
      isLogarithmic: false,
      hasOutliers,
    };
  }
  const least = magnitudes.at(-1) ?? NaN;
  const isLogarithmic = high > 100 * least;
  // A logarithmic ramp spans four powers of ten at most.
  return { low: isLogarithmic ? Math.max(least, high / 1e4) : 0, high, isLogarithmic, hasOutliers };
}

/**
 * Where a number lies: from -1 to 1, or at `OUTLIER`.
 * @param {Ramp} ramp
 * @param {number} number
 */
export function positionOn({ low, high, isLogarithmic, hasOutliers }, number) {
  const reach = Math.max(high, -low);
  if (!Number.isFinite(number) || (hasOutliers && !(Math.abs(number) <= reach))) return OUTLIER;
  if (isLogarithmic) return Math.min(1, Math.max(0, Math.log(number / low) / Math.log(high / low)) || 0);
  return Math.min(1, Math.max(-1, number / reach)) || 0;
}
