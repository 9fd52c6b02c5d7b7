// A thread's frames as a tree under one measure: by callers, or inverted.

import type { Frame } from "./data";
import { rules } from "./rules";

/** The root stands for the whole thread, and has no frame. */
export interface Node {
  index: number;
  frame?: Frame;
  parent?: Node;
  children: Node[];
  value: number;
  /** No less than its children's: estimates of overhead can leave a parent below their sum. */
  extent: number;
}

const DEEPEST_INVERTED = 40;

export const nameOf = ({ frame }: Node) =>
  frame ? frame.name + (frame.folded ? ` [+${frame.folded}]` : "") : "All";

function add(nodes: Node[], parent: Node, frame: Frame, value: number): Node {
  const node = { index: nodes.length, frame, parent, children: [], value, extent: 0 };
  nodes.push(node);
  parent.children.push(node);
  return node;
}

function finished(nodes: Node[]): Node[] {
  for (const node of nodes.toReversed()) {
    node.extent = Math.max(node.extent, node.value);
    if (node.parent) node.parent.extent += node.extent;
    node.children = node.children.filter((child) => child.extent > 0);
  }
  nodes[0].value = nodes[0].children.reduce((sum, child) => sum + child.value, 0);
  return nodes;
}

const rootAlone = (): Node[] => [{ index: 0, children: [], value: 0, extent: 0 }];

export function treeOf(frames: Frame[], valueOf: (frame: Frame) => number | null): Node[] {
  const nodes = rootAlone();
  for (const frame of frames) add(nodes, nodes[(frame.parent ?? -1) + 1], frame, valueOf(frame) ?? 0);
  return finished(nodes);
}

/** Each function by what it takes itself, above the callers that this came through. */
export function inverted(tree: Node[]): Node[] {
  const nodes = rootAlone();
  const known = new Map<string, Node>();
  const samples = new Map<Node, number>();
  for (const leaf of tree.slice(1)) {
    const own = leaf.value - leaf.children.reduce((sum, child) => sum + child.value, 0);
    let above = nodes[0];
    for (
      let node = leaf, depth = 0;
      own > 0 && node.frame && depth < DEEPEST_INVERTED;
      node = node.parent!, depth++
    ) {
      const key = `${above.index}\n${node.frame.name}\n${node.frame.place}`;
      // The other figures are of one path of calls, and this node sums many.
      const frame = { ...node.frame, count: null, samples: null, selfNs: null, states: null, folded: 0 };
      if (!known.has(key)) known.set(key, add(nodes, above, frame, 0));
      above = known.get(key)!;
      above.value += own;
      if (leaf.frame!.samples !== null) {
        samples.set(above, (samples.get(above) ?? 0) + (leaf.frame!.samples * own) / leaf.value);
        above.frame!.rough = samples.get(above)! < rules.fewSamples;
      }
    }
  }
  finished(nodes).forEach(({ children }) => children.sort((a, b) => b.value - a.value));
  return nodes;
}
