// The worker that lays a picture out while the page stays responsive. It answers a Request with a Drawing.

import { layoutNested } from "./nested.js";

self.onmessage = (event) => {
  const drawing = layoutNested(event.data);
  self.postMessage(drawing, {
    transfer: [drawing.rects.buffer, drawing.segments.buffer, drawing.labels.buffer],
  });
};
