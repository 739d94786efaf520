// The worker that lays out the picture. The page imports this first, so it starts while the other modules load.

import { pageData } from "./scene.js";

export let worker = startWorker();

function startWorker() {
  return new Worker(pageData.worker, { type: "module" });
}

/** Stops the layout that is under way. */
export function restartWorker() {
  worker.terminate();
  worker = startWorker();
}
