import { layoutNested } from "./nested.js";

self.onmessage = (event) => {
  const drawing = layoutNested(event.data);
  self.postMessage(drawing, {
    transfer: [drawing.rects.buffer, drawing.segments.buffer, drawing.labels.buffer],
  });
};
