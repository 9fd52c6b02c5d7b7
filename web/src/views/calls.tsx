// A thread's calls, as a flame graph and as a table of the same tree.

import { useMemo, useState } from "preact/hooks";
import { Choice, Search, Switch } from "../controls";
import type { Flames, Frame, Report, Row, Table, Thread } from "../data";
import { FlameGraph } from "../flame_graph";
import { Role } from "../hooks";
import { Absent, Cards } from "../parts";
import { adjust, go, numberIn, type Route } from "../route";
import { rules } from "../rules";
import { StateBar } from "../states";
import { fewSamplesNote, flamesIn, StretchBar, useStretch } from "../stretch";
import { column, DataTable, tableOf } from "../table";
import { Place } from "../text";
import { inverted, nameOf, treeOf, type Node } from "../trees";
import { count, counted, duration, share, size } from "../units";

const KIND_NAMES = {
  function: "Your code",
  library: "Library",
  range: "Range",
  native: "Native or operator",
};
const OTHER_THREADS = 4; // that a search offers

interface Measure {
  name: string;
  write: (value: number) => string;
  of: (frame: Frame) => number | null;
}

const WALL_TIME: Measure = { name: "Time", write: duration, of: (frame) => frame.timeNs };
const CPU_TIME: Measure = { name: "CPU time", write: duration, of: (frame) => frame.cpuNs };

/** It can rest on few samples where the total has many. */
function selfTime({ selfNs, timeNs, samples }: Frame): string {
  if (selfNs === null) return "";
  const isRough = samples !== null && selfNs > 0 && samples * selfNs < rules.fewSamples * (timeNs ?? 0);
  return `${isRough ? "~" : ""}${duration(selfNs)}`;
}

function measuresOf({ timed, devices, folded }: Flames): Measure[] {
  const hasStates = folded.threads.some(({ frames }) => frames.some(({ cpuNs }) => cpuNs));
  return [
    ...(timed ? [WALL_TIME] : []),
    ...(hasStates ? [CPU_TIME] : []),
    ...devices.map((device, n) => ({
      name: `${device} allocated`,
      write: size,
      of: (frame: Frame) => frame.allocated[n],
    })),
  ];
}

export function Calls({ report, route }: { report: Report; route: Route }) {
  const { calls } = report;
  const stretch = useStretch(report, route);
  const ranks = stretch ? [] : calls.ranks;
  const ofRank = ranks.find(({ rank }) => rank === numberIn(route.rank));
  const flames = useMemo(
    () => (stretch ? flamesIn(stretch) : (ofRank?.flames ?? calls.flames)),
    [stretch, ofRank],
  );
  if (!flames) return <Absent parts={calls.parts} />;
  return (
    <>
      <StretchBar stretch={stretch} note="Counts, bytes and single ranks are kept only for the whole run." />
      {flames.folded.threads.length > 0 && (
        <Tree flames={flames} route={route}>
          <Choice
            label="Rank"
            title={report.ranks.bars.length > ranks.length ? "The ranks that work most and least" : undefined}
            options={["All ranks", ...ranks.map(({ rank }) => `Rank ${rank}`)]}
            chosen={ofRank ? 1 + ranks.indexOf(ofRank) : 0}
            onChoose={(n) => change({ rank: ranks[n - 1]?.rank.toString(), thread: undefined })}
          />
        </Tree>
      )}
      {!stretch && calls.parts.some((part) => part.type === "table") && (
        <details
          class="overview"
          open={Boolean(route.overview)}
          onToggle={({ currentTarget }) => adjust({ overview: currentTarget.open ? "open" : undefined })}
        >
          <summary>All threads, with every figure</summary>
          {route.overview && <Cards parts={calls.parts} />}
        </details>
      )}
    </>
  );
}

const UNZOOMED = { frame: undefined, function: undefined };
const change = (changes: Route) => adjust({ ...changes, ...UNZOOMED });

function Tree({
  flames,
  route,
  children,
}: {
  flames: Flames;
  route: Route;
  children: preact.ComponentChildren;
}) {
  const search = (route.search ?? "").trim().toLowerCase();
  const isMatch = (frame?: Frame) =>
    Boolean(search && frame && `${frame.name}\n${frame.place ?? ""}`.toLowerCase().includes(search));
  const found = (threads: Thread[]) =>
    threads.reduce((sum, { frames }) => sum + frames.filter(isMatch).length, 0);
  // A search opens what hides its matches: the folding, and another thread.
  const hidesMatches = flames.whole && found(flames.whole.threads) > found(flames.folded.threads);
  const forest = ((route.libraries || hidesMatches) && flames.whole) || flames.folded;
  const withMatches = forest.threads.filter((thread) => found([thread]));
  const thread =
    forest.threads.find(({ name }) => name === route.thread) ?? withMatches[0] ?? forest.threads[0];
  const measures = useMemo(() => measuresOf(flames), [flames]);
  const measure = measures.find(({ name }) => name === route.measure) ?? measures.at(0);
  const nodes = useMemo(() => {
    const tree = treeOf(thread.frames, measure?.of ?? (() => 0));
    return route.inverted ? inverted(tree) : tree;
  }, [thread, measure, route.inverted]);
  // A finding knows its function, and not the number of its frame.
  const named = nodes
    .filter(({ frame }) => frame?.place === (route.function ?? ""))
    .sort((a, b) => b.value - a.value);
  const focus = [named[0], nodes[numberIn(route.frame) ?? 0]].find((node) => node?.extent) ?? nodes[0];
  const [pointed, setPointed] = useState<Node>();
  const shown = pointed && nodes[pointed.index] === pointed ? pointed : focus;
  const matches = useMemo(
    () => (search ? new Set(nodes.filter(({ frame }) => isMatch(frame))) : undefined),
    [nodes, search],
  );
  const table = useMemo(
    () => measure && treeTable(focus, nodes[0].value, measure, matches),
    [focus, matches],
  );
  if (!measure) return null;

  const ofWhole = (value: number) =>
    `${measure.write(value)} (${share(Math.min(value / (nodes[0].value || 1), 1))})`;
  const isInside = (node?: Node): boolean => Boolean(node && (matches?.has(node) || isInside(node.parent)));
  const matched = [...(matches ?? [])].reduce(
    (sum, node) => sum + (isInside(node.parent) ? 0 : node.value),
    0,
  );
  const zoomTo = (node: Node) => go({ ...UNZOOMED, frame: node.index ? String(node.index) : undefined });
  return (
    <Role.Provider value={thread.role}>
      <section class="card">
        <div class="toolbar">
          <h2>Flame graph</h2>
          <Choice
            label="Measure"
            options={measures.map(({ name }) => name)}
            chosen={measures.indexOf(measure)}
            onChoose={(n) => change({ measure: measures[n].name })}
          />
          {children}
          <Choice
            label="Thread"
            options={forest.threads.map(({ name }) => name)}
            chosen={forest.threads.indexOf(thread)}
            onChoose={(n) => change({ thread: forest.threads[n].name })}
          />
          {flames.whole && (
            <Switch
              label="Fold library frames"
              isOn={forest === flames.folded}
              disabled={Boolean(hidesMatches)}
              onChange={(isOn) => change({ libraries: isOn ? undefined : "all" })}
            />
          )}
          <Switch
            label="Inverted"
            isOn={Boolean(route.inverted)}
            onChange={(isOn) => change({ inverted: isOn ? "yes" : undefined })}
          />
          <div class="end">
            <Search name="search" value={route.search ?? ""} label="Search frames" resets={UNZOOMED} />
          </div>
        </div>
        {matches && (
          <div class="toolbar found">
            <span role="status">
              Found {counted(matches.size, "frame")}: {ofWhole(matched)}
            </span>
            {withMatches
              .filter((other) => other !== thread)
              .slice(0, OTHER_THREADS)
              .map(({ name }) => (
                <button onClick={() => change({ thread: name })}>Also in {name}</button>
              ))}
          </div>
        )}
        <div class="details" aria-live="polite">
          <b class="clip" title={nameOf(shown)}>
            {nameOf(shown)}
          </b>
          <span>
            {measure.write === duration && shown.frame?.rough && "~"}
            {ofWhole(shown.value)}
          </span>
          {measure === WALL_TIME && typeof shown.frame?.selfNs === "number" && (
            <span class="share">
              self {selfTime(shown.frame)}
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
          {focus.parent && (
            <button class="end" onClick={() => zoomTo(nodes[0])}>
              Reset zoom
            </button>
          )}
        </div>
        {focus.extent ? (
          <FlameGraph focus={focus} pointed={shown} matches={matches} onPoint={setPointed} onZoom={zoomTo} />
        ) : (
          <p>This thread has nothing to show for this measure.</p>
        )}
        <div class="legend">
          {Object.entries(KIND_NAMES)
            .filter(([kind]) => thread.frames.some((frame) => frame.kind === kind))
            .map(([kind, name]) => (
              <span class={`key ${kind}`}>{name}</span>
            ))}
          <span class="end">
            Click a frame to zoom.
            {flames.flat && " A flat profile's totals overlap, so these are self times."}
            {forest.leftOut > 0 && ` Left out as too small or too deep: ${counted(forest.leftOut, "frame")}.`}
          </span>
        </div>
      </section>
      {table && table.rows.length > 0 && (
        <section class="card">
          <h2>
            {route.inverted ? "Inverted call tree" : "Call tree"} <small>{thread.name}</small>
          </h2>
          <DataTable id="calls" table={table} />
          <p class="faint">
            {route.inverted &&
              "Each function has what it takes itself, and below it the callers that this came through. "}
            {table.rows.some(({ cells }) => cells.some((text) => text.startsWith("~"))) &&
              `${fewSamplesNote()} `}
            {flames.withOperators &&
              "A range's self time leaves out its operators here. In tables of ranges alone, and in JSON, it includes them. "}
            {nodes.some(({ frame }) => frame?.folded) && "[+N] stands for N library frames."}
          </p>
        </section>
      )}
    </Role.Provider>
  );
}

const LISTED_SHARE = 0.001; // of the focus

/** The subtree of `focus`. With a search, only the matches and their callers. */
function treeTable(focus: Node, whole: number, measure: Measure, matches?: Set<Node>): Table {
  const wanted = new Set<Node>();
  for (let node of matches ?? []) for (; node && !wanted.has(node); node = node.parent!) wanted.add(node);
  const rows: Row[] = [];
  function list(node: Node, depth: number) {
    const { frame, value } = node;
    if (matches ? !wanted.has(node) : node.extent < LISTED_SHARE * focus.extent) return;
    if (frame) {
      const selfNs = measure === WALL_TIME ? frame.selfNs : null;
      const mark = measure.write === duration && frame.rough ? "~" : "";
      const figures = [
        mark + measure.write(value),
        share(Math.min(value / whole, 1)),
        selfNs ? selfTime(frame) : "",
      ];
      rows.push({
        cells: [
          ...figures,
          "",
          frame.count === null ? "" : count(frame.count),
          nameOf(node),
          frame.place ?? "",
        ],
        values: [value, value / whole, selfNs, null, frame.count, null, null],
        states: selfNs && frame.states ? { 3: frame.states } : {},
        tone: matches?.has(node) ? "strong" : frame.kind === "library" ? "faint" : "plain",
        depth,
      });
    }
    for (const child of node.children) list(child, depth + Number(Boolean(frame)));
  }
  list(focus, 0);
  const kind = measure.write === size ? "size" : "duration";
  const columns = [
    column(measure.name, kind),
    column("Share", "share"),
    column("Self", "duration"),
    column("State", "label", 1),
  ];
  return tableOf(
    [...columns, column("Count", "count"), column("Name", "name"), column("Where", "place", 0.05)],
    rows,
  );
}
