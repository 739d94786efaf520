// Seeded property tests of the layout. Run with: node --test tests/viewer

import assert from "node:assert/strict";
import { test } from "node:test";

import { layoutNested } from "../../src/opscope/viewer/static/layout/nested.js";

const SLACK = 0.01;

function generator(seed) {
  return (below) => {
    seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0;
    return Math.floor((seed / 2 ** 32) * below);
  };
}

function requestFor(parent, edges, random = () => 0) {
  const each = (make) => parent.map((_, box) => make(box));
  const [width, height] = [each(() => 60 + 2 * random(60)), each(() => 26 + random(40))];
  return { parent, width, height, weight: each(() => 1), order: each((box) => box), edges: edges.flat() };
}

function randomRequest(seed) {
  const random = generator(seed);
  const [parent, groups] = [[-1], [0]];
  for (let count = 2 + random(60); count > 0; count--) {
    parent.push(groups[groups.length - 1 - random(Math.min(3, groups.length))]);
    if (seed % 3 && !random(7)) groups.push(parent.length - 1);
  }
  const leaves = [...parent.keys()].filter((box) => box && !parent.includes(box));
  const edges = new Map();
  leaves.forEach((target, at) => {
    for (let count = random(3); count >= 0; count--) {
      const backward = seed % 2 && !random(8);
      const source = backward ? leaves[random(leaves.length)] : leaves[at - 1 - random(random(5) ? 3 : at)];
      if (source) edges.set(`${source} ${target}`, [source, target]);
    }
  });
  return { request: requestFor(parent, [...edges.values()], random), leaves, edges: [...edges.values()] };
}

const rect = ({ rects }, box) => ({
  x: rects[4 * box],
  y: rects[4 * box + 1],
  w: rects[4 * box + 2],
  h: rects[4 * box + 3],
});
const centre = (drawing, box) => rect(drawing, box).x + rect(drawing, box).w / 2;
const overlap = (a, b) =>
  a.x + SLACK < b.x + b.w && b.x + SLACK < a.x + a.w && a.y + SLACK < b.y + b.h && b.y + SLACK < a.y + a.h;
const holds = (a, b) =>
  a.x <= b.x + SLACK &&
  a.y <= b.y + SLACK &&
  b.x + b.w <= a.x + a.w + SLACK &&
  b.y + b.h <= a.y + a.h + SLACK;

function segmentsOf({ segments }) {
  return Array.from({ length: segments.length / 7 }, (_, at) => {
    const [net, x1, y1, x2, y2, bulge, arrow] = segments.subarray(7 * at, 7 * at + 7);
    // A curve stays within this, whatever its control points.
    const bounds = {
      x: Math.min(x1, x2),
      y: y1 + Math.min(0, bulge),
      w: Math.abs(x2 - x1),
      h: y2 - y1 + Math.abs(bulge),
    };
    return { net, x1, y1, x2, y2, arrow, bounds };
  });
}

function forSeeds(name, check) {
  test(name, () => {
    for (let seed = 1; seed <= 400; seed++) {
      const made = randomRequest(seed);
      check({ ...made, drawing: layoutNested(made.request), seed, message: `seed ${seed}` });
    }
  });
}

forSeeds("boxes lie in their groups and do not overlap", ({ request: { parent }, drawing, message }) => {
  for (let box = 1; box < parent.length; box++) {
    assert.ok(holds(rect(drawing, parent[box]), rect(drawing, box)), message);
    for (let other = 1; other < box; other++) {
      assert.ok(parent[other] !== parent[box] || !overlap(rect(drawing, box), rect(drawing, other)), message);
    }
  }
});

forSeeds("no edge runs through a box", ({ leaves, drawing, message }) => {
  for (const { bounds } of segmentsOf(drawing))
    assert.ok(!leaves.some((box) => overlap(bounds, rect(drawing, box))), message);
});

forSeeds("each edge is an unbroken path from its source to its target", ({ edges, drawing, message }) => {
  const segments = segmentsOf(drawing);
  const near = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]) < SLACK;
  for (const [source, target] of edges) {
    const [from, to] = [rect(drawing, source), rect(drawing, target)];
    const points = [[from.x + from.w / 2, from.y + from.h]];
    const unused = new Set(segments.filter(({ net }) => net === source));
    for (const point of points) {
      for (const s of unused) {
        const ends = [[s.x1, s.y1], [s.x2, s.y2]]; // prettier-ignore
        if (ends.some((end) => near(end, point)) && unused.delete(s)) points.push(...ends);
      }
    }
    assert.ok(
      points.some(([x, y]) => Math.abs(y - to.y) < SLACK && x > to.x && x < to.x + to.w),
      message,
    );
  }
});

forSeeds("labels overlap neither each other nor a box", ({ leaves, drawing, message }) => {
  const taken = leaves.map((box) => rect(drawing, box));
  for (let at = 0; at < drawing.labels.length; at += 4) {
    const label = {
      x: drawing.labels[at + 1],
      y: drawing.labels[at + 2] - 5,
      w: drawing.labels[at + 3],
      h: 10,
    };
    assert.ok(!taken.some((other) => overlap(label, other)), message);
    taken.push(label);
  }
});

forSeeds(
  "without groups or cycles, edges point down and a longest path is straight",
  ({ leaves, edges, drawing, seed, message }) => {
    if (seed % 6) return;
    const [longest, straight] = [new Map(), new Map()];
    for (const [source, target] of edges) {
      assert.ok(rect(drawing, source).y < rect(drawing, target).y, message);
      const extend = (lengths) =>
        lengths.set(target, Math.max(lengths.get(target) ?? 0, (lengths.get(source) ?? 0) + 1));
      extend(longest);
      if (Math.abs(centre(drawing, source) - centre(drawing, target)) < SLACK) extend(straight);
    }
    const most = (lengths) => Math.max(...leaves.map((box) => lengths.get(box) ?? 0));
    assert.equal(most(straight), most(longest), message);
  },
);

test("a value that many boxes read has one straight trunk", () => {
  const chain = Array.from({ length: 50 }, (_, at) => at + 2);
  const edges = chain.flatMap((box) => (box > 2 ? [[box - 1, box], [1, box]] : [[1, box]])); // prettier-ignore
  const drawing = layoutNested(requestFor([-1, 0, ...chain.map(() => 0)], edges));
  const trunk = segmentsOf(drawing).filter(
    (s) => s.net === 1 && s.x1 === s.x2 && !s.arrow && s.x1 !== centre(drawing, 1),
  );
  assert.equal(new Set(trunk.map((s) => s.x1)).size, 1);
  assert.equal(drawing.crossings, 0);
});

test("a chain of 100,000 boxes needs no recursion", () => {
  const parent = Array.from({ length: 100_001 }, (_, box) => (box ? 0 : -1));
  const drawing = layoutNested(
    requestFor(
      parent,
      parent.slice(2).map((_, at) => [at + 1, at + 2]),
    ),
  );
  assert.equal(centre(drawing, 1), centre(drawing, 100_000));
});
