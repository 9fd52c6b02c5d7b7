// The flame graph of a thread, above the call trees as tables.

import flamegraph from "d3-flame-graph";
import { select } from "d3-selection";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Choice, onKeys, Search } from "../controls";
import type { Flames, Frame, Report } from "../data";
import { useWidth } from "../hooks";
import { Absent, Cards } from "../parts";
import { adjust, go, numberIn, type Route } from "../route";
import { StateBar } from "../states";
import { Place } from "../text";
import { counted, duration, share, size } from "../units";

const ROW_PIXELS = 22;
const NARROWEST_PIXELS = 1.5;
const KIND_NAMES = {
  function: "Your code",
  library: "Library",
  range: "Range",
  native: "Native or operator",
};

/** A frame under one measure. The root stands for the whole thread, and has no frame. */
interface Node {
  index: number;
  frame?: Frame;
  parent?: Node;
  children: Node[];
  value: number;
  /** No less than its children's: estimates of overhead can leave a parent below their sum. */
  extent: number;
}

/** What d3-flame-graph draws. */
interface Box {
  name: string;
  value: number;
  children: Box[];
  node: Node;
}

function treeOf(frames: Frame[], valueOf: (frame: Frame) => number | null): Node[] {
  const nodes: Node[] = [{ index: 0, children: [], value: 0, extent: 0 }];
  for (const frame of frames) {
    const parent = nodes[(frame.parent ?? -1) + 1];
    nodes.push({ index: nodes.length, frame, parent, children: [], value: valueOf(frame) ?? 0, extent: 0 });
    parent.children.push(nodes.at(-1)!);
  }
  for (const node of nodes.toReversed()) {
    node.extent = Math.max(node.extent, node.value);
    if (node.parent) node.parent.extent += node.extent;
    node.children = node.children.filter((child) => child.extent > 0);
  }
  nodes[0].value = nodes[0].children.reduce((sum, child) => sum + child.value, 0);
  return nodes;
}

const nameOf = ({ frame }: Node) =>
  frame ? frame.name + (frame.folded ? ` [+${frame.folded}]` : "") : "All";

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

export function Calls({ report: { calls }, route }: { report: Report; route: Route }) {
  if (!calls.flames) return <Absent parts={calls.parts} />;
  return (
    <>
      <FlameCard flames={calls.flames} route={route} />
      {calls.parts.some((part) => part.type === "table") && <Cards parts={calls.parts} />}
    </>
  );
}

function FlameCard({ flames, route }: { flames: Flames; route: Route }) {
  const forest = (route.libraries && flames.whole) || flames.folded;
  const measures = useMemo(
    () => [
      ...(flames.timed ? [{ name: "Time", write: duration, of: (frame: Frame) => frame.timeNs }] : []),
      ...flames.devices.map((device, n) => ({
        name: `${device} allocated`,
        write: size,
        of: (frame: Frame) => frame.allocated[n],
      })),
    ],
    [flames],
  );
  const measure = measures[numberIn(route.measure) ?? 0] ?? measures.at(0);
  const thread = forest.threads[numberIn(route.thread) ?? 0] ?? forest.threads[0];
  const nodes = useMemo(() => treeOf(thread.frames, measure?.of ?? (() => 0)), [thread, measure]);
  const focus = [nodes[numberIn(route.frame) ?? 0]].find((node) => node?.extent) ?? nodes[0];
  const [pointed, setPointed] = useState<Node>();
  const shown = pointed && nodes[pointed.index] === pointed ? pointed : focus;
  const search = (route.search ?? "").toLowerCase();
  const matches = useMemo(() => {
    const found = (frame?: Frame) =>
      search && frame && `${frame.name}\n${frame.place ?? ""}`.toLowerCase().includes(search);
    return new Set(nodes.filter(({ frame }) => found(frame)));
  }, [nodes, search]);
  if (!measure) return null;

  const whole = nodes[0].value || 1;
  const isInside = (node?: Node): boolean => Boolean(node && (matches.has(node) || isInside(node.parent)));
  const matched = [...matches].reduce((sum, node) => sum + (isInside(node.parent) ? 0 : node.value), 0);
  const change = (changes: Route) => adjust({ ...changes, frame: undefined });
  const kinds = Object.entries(KIND_NAMES).filter(([kind]) =>
    thread.frames.some((frame) => frame.kind === kind),
  );
  return (
    <section class="card">
      <div class="toolbar">
        <h2>Flame graph</h2>
        <Choice
          label="Measure"
          options={measures.map(({ name }) => name)}
          chosen={measures.indexOf(measure)}
          onChoose={(n) => change({ measure: String(n) })}
        />
        <Choice
          label="Thread"
          options={forest.threads.map(({ name }) => name)}
          chosen={forest.threads.indexOf(thread)}
          onChoose={(n) => change({ thread: String(n) })}
        />
        {flames.whole && (
          <label>
            <input
              type="checkbox"
              checked={!route.libraries}
              onChange={() => change({ libraries: route.libraries ? undefined : "all" })}
            />{" "}
            Fold library frames
          </label>
        )}
        <div class="end">
          <Search name="search" value={route.search ?? ""} label="Search frames" />
        </div>
      </div>
      <div class="details" aria-live="polite">
        <b class="clip" title={nameOf(shown)}>
          {nameOf(shown)}
        </b>
        <span>
          {measure.write === duration && shown.frame?.rough && "~"}
          {measure.write(shown.value)} ({share(Math.min(shown.value / whole, 1))})
        </span>
        {measure.write === duration && typeof shown.frame?.selfNs === "number" && (
          <span class="share">
            self {duration(shown.frame.selfNs)}
            {shown.frame.states && <StateBar shares={shown.frame.states} />}
          </span>
        )}
        {typeof shown.frame?.count === "number" && <span>{counted(shown.frame.count, "call")}</span>}
        {typeof shown.frame?.samples === "number" && <span>{counted(shown.frame.samples, "sample")}</span>}
        {shown.frame?.place && (
          <span>
            <Place place={shown.frame.place} />
          </span>
        )}
        {search && (
          <span class="end" role="status">
            Found {counted(matches.size, "frame")}: {measure.write(matched)} (
            {share(Math.min(matched / whole, 1))})
          </span>
        )}
      </div>
      {focus.extent ? (
        <Graph
          focus={focus}
          pointed={shown}
          matches={search ? matches : undefined}
          onPoint={setPointed}
          onZoom={(node) =>
            go({ ...route, view: "calls", frame: node.index ? String(node.index) : undefined })
          }
        />
      ) : (
        <p>This thread has nothing to show for this measure.</p>
      )}
      <div class="legend">
        {kinds.map(([kind, name]) => (
          <span class={`key ${kind}`}>{name}</span>
        ))}
        <span class="end">
          Click a frame to zoom.
          {forest.leftOut > 0 && ` Left out as too small or too deep: ${counted(forest.leftOut, "frame")}.`}
        </span>
      </div>
    </section>
  );
}

interface GraphProps {
  focus: Node;
  pointed: Node;
  matches?: Set<Node>;
  onPoint: (node?: Node) => void;
  onZoom: (node: Node) => void;
}

function Graph({ focus, pointed, matches, onPoint, onZoom }: GraphProps) {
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
