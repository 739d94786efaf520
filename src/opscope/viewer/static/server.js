// Requests to opscope's server, for what is too slow or too large to come with the page.

import { pageData } from "./scene.js";

/** False in a saved page or a notebook, where there is no server. */
export const isServed = !pageData.answers;

/**
 * The JSON at a route such as `types` or `detail/5`. A saved page has its answers inside.
 * @param {string} route
 * @returns {Promise<any>}
 */
export async function fetchAnswer(route) {
  if (pageData.answers) return pageData.answers[route] ?? {};
  const response = await fetchRoute(route);
  return response.json();
}

/**
 * Like `fetch`, but any failure throws an error whose message is fit for the user.
 * @param {string} route
 * @param {RequestInit} [options]
 */
export async function fetchRoute(route, options) {
  let response;
  try {
    response = await fetch(route, options);
  } catch {
    throw new Error("opscope has stopped. Start it again to see this.");
  }
  if (!response.ok) throw new Error(await response.text());
  return response;
}
