// A tree of calls as a flame graph, which d3-flame-graph draws.

import flamegraph from "d3-flame-graph";
import { select } from "d3-selection";
import { useLayoutEffect, useRef } from "preact/hooks";
import { onKeys } from "./controls";
import { useWidth } from "./hooks";
import { nameOf, type Node } from "./trees";

const ROW_PIXELS = 22;
const NARROWEST_PIXELS = 1.5;

/** What d3-flame-graph draws. */
interface Box {
  name: string;
  value: number;
  children: Box[];
  node: Node;
}

/** The subtree of `focus`, below its callers, and without what is too narrow to see. */
function boxesOf(focus: Node, pixels: number): { root: Box; rows: number } {
  const floor = (focus.extent * NARROWEST_PIXELS) / pixels;
  let rows = 0;
  function below(node: Node, depth: number): Box {
    rows = Math.max(rows, depth);
    const children = node.children
      .filter(({ extent }) => extent >= floor)
      .map((child) => below(child, depth + 1));
    return { name: nameOf(node), value: node.extent, children, node };
  }
  let root = below(focus, 1);
  for (let node = focus.parent; node; node = node.parent, rows++)
    root = { name: nameOf(node), value: focus.extent, children: [root], node };
  return { root, rows };
}

interface GraphProps {
  focus: Node;
  pointed: Node;
  matches?: Set<Node>;
  onPoint: (node?: Node) => void;
  onZoom: (node: Node) => void;
}

export function FlameGraph({ focus, pointed, matches, onPoint, onZoom }: GraphProps) {
  const box = useRef<HTMLDivElement>(null);
  const width = useWidth(box);
  const drawn = useRef(new Map<Node, Element>());

  useLayoutEffect(() => {
    if (!width) return;
    const { root, rows } = boxesOf(focus, width);
    const chart = flamegraph<Box>()
      .width(width)
      .height(rows * ROW_PIXELS)
      .cellHeight(ROW_PIXELS)
      .inverted(true)
      .transitionDuration(0)
      .setLabelHandler(({ data }) => data.name)
      .onHover(({ data }) => onPoint(data.node));
    const frames = select(box.current!).datum(root).call(chart).selectAll<Element, { data: Box }>("g");
    frames.on("click", null).attr("data-kind", ({ data }) => data.node.frame?.kind ?? "root");
    drawn.current = new Map(
      frames
        .nodes()
        .map((element, n, all) => [select<Element, { data: Box }>(all[n]).datum().data.node, element]),
    );
    return () => void chart.destroy();
  }, [focus, width]);

  useLayoutEffect(() => {
    for (const [node, element] of drawn.current) {
      element.classList.toggle("pointed", node === pointed);
      element.classList.toggle("match", Boolean(matches?.has(node)));
      element.classList.toggle("dim", matches ? !matches.has(node) : node.index < focus.index);
    }
  }, [focus, width, pointed, matches]);

  function click(event: MouseEvent) {
    const element = (event.target as Element).closest("g");
    for (const [node, other] of drawn.current) if (other === element) onZoom(node);
  }
  const visible = (node?: Node) => node?.children.filter((child) => drawn.current.has(child)) ?? [];
  const beside = (step: number) => visible(pointed.parent)[visible(pointed.parent).indexOf(pointed) + step];
  const rootOf = (node: Node): Node => (node.parent ? rootOf(node.parent) : node);
  const keys = onKeys({
    ArrowUp: () => onPoint(pointed.parent ?? pointed),
    ArrowDown: () => onPoint(visible(pointed).sort((a, b) => b.extent - a.extent)[0] ?? pointed),
    ArrowLeft: () => onPoint(beside(-1) ?? pointed),
    ArrowRight: () => onPoint(beside(1) ?? pointed),
    Enter: () => onZoom(pointed),
    Escape: () => onZoom(rootOf(focus)),
  });
  return (
    <div
      class="flames"
      ref={box}
      tabIndex={0}
      role="group"
      aria-label="Flame graph: arrows move, Enter zooms"
      onKeyDown={keys}
      onClick={click}
      onMouseLeave={() => onPoint()}
    />
  );
}
