// A stretch of the run: where the address keeps it, and the lines and calls that its samples add up to.

import { useMemo } from "preact/hooks";
import { momentName, type Zoom } from "./chart";
import {
  levels,
  type Flames,
  type Forest,
  type Frame,
  type Report,
  type Row,
  type Shares,
  type SourceFile,
  type Stacks,
  type Thread,
} from "./data";
import { adjust, numberIn, type Route } from "./route";
import { rules } from "./rules";
import { column, tableOf } from "./table";
import { duration } from "./units";

/** The address has the job's time, and a process's curve counts from `delayNs`. */
export function zoomIn(route: Route, delayNs = 0): Zoom | undefined {
  const [from, to] = [route.from, route.to].map(numberIn);
  return from !== undefined && to !== undefined && from < to ? [from - delayNs, to - delayNs] : undefined;
}

export const zoomRoute = (zoom?: Zoom, delayNs = 0): Route => ({
  from: zoom && String(zoom[0] + delayNs),
  to: zoom && String(zoom[1] + delayNs),
});

/** What was sampled at one stack, line or call. */
class Totals {
  samples = 0;
  timeNs = 0;
  cpuNs = 0;
  ownSamples = 0;
  ownNs = 0;
  ownStates: Shares = {};

  add(other: Totals, isOwn: boolean) {
    this.samples += other.samples;
    this.timeNs += other.timeNs;
    this.cpuNs += other.cpuNs;
    if (!isOwn) return;
    this.ownSamples += other.samples;
    this.ownNs += other.timeNs;
    for (const [state, ns] of Object.entries(other.ownStates))
      this.ownStates[state] = (this.ownStates[state] ?? 0) + ns;
  }

  shares(): Shares | null {
    const shares = Object.entries(this.ownStates).map(([state, ns]) => [state, ns / this.ownNs]);
    return this.ownNs ? Object.fromEntries(shares) : null;
  }
}

export interface Stretch {
  /** Moved to the edges of columns, which cannot be divided. */
  zoom: Zoom;
  stacks: Stacks;
  /** For each stack that was seen, its frames from its thread on. */
  seen: { path: number[]; totals: Totals }[];
}

/** The columns that lie mostly inside, or else the one that it lies in, as for `--between`. */
function columnsIn(edges: number[], [from, to]: Zoom): number[] {
  const all = [...edges.keys()].slice(0, -1);
  const inside = all.filter(
    (n) => from <= (edges[n] + edges[n + 1]) / 2 && (edges[n] + edges[n + 1]) / 2 < to,
  );
  return inside.length
    ? inside
    : all.filter((n) => edges[n] <= (from + to) / 2 && (from + to) / 2 < edges[n + 1]);
}

export function useStretch({ timeline, states }: Report, route: Route): Stretch | undefined {
  return useMemo(() => {
    const zoom = zoomIn(route);
    const columns = timeline && zoom ? columnsIn(timeline.edgesNs, zoom) : [];
    if (!timeline || !columns.length) return undefined;
    const { stacks, edgesNs } = timeline;
    const [first, last, names] = [columns[0], columns.at(-1)!, Object.keys(states)];
    const byStack = new Map<number, Totals>();
    levels(stacks.stack).forEach((stack, row) => {
      if (stacks.column[row] < first || stacks.column[row] > last) return;
      const [totals, state, ns] = [
        byStack.get(stack) ?? new Totals(),
        names[stacks.state[row]],
        stacks.timeNs[row],
      ];
      totals.samples += stacks.samples[row];
      totals.timeNs += ns;
      totals.cpuNs += states[state].onCore ? ns : 0;
      totals.ownStates[state] = (totals.ownStates[state] ?? 0) + ns;
      byStack.set(stack, totals);
    });
    const seen = [...byStack].map(([stack, totals]) => {
      const path = [];
      for (let frame = stack; frame >= 0; frame = stacks.parent[frame]) path.push(frame);
      return { path: path.reverse(), totals };
    });
    return { zoom: [edgesNs[first], edgesNs[last + 1]], stacks, seen };
  }, [timeline, route.from, route.to]);
}

export function StretchBar({ stretch, note }: { stretch?: Stretch; note: string }) {
  if (!stretch) return null;
  const [from, to] = stretch.zoom.map((ns) => momentName(ns, stretch.zoom));
  return (
    <section class="card toolbar stretch">
      <p>
        <b>
          From {from} to {to}.
        </b>{" "}
        {note}
      </p>
      <button class="end" onClick={() => adjust(zoomRoute())}>
        Whole run
      </button>
    </section>
  );
}

export const fewSamplesNote = () => `~ marks a figure that rests on fewer than ${rules.fewSamples} samples.`;

const LINE_COLUMNS = [column("Time", "duration"), column("Self", "duration", 9), column("State", "label", 3)];

/** The files with the times of a stretch in place of the whole run's figures. */
export function filesIn({ stacks, seen }: Stretch, files: SourceFile[]): SourceFile[] {
  const keyOf = (role: string, path: string | null, line: number) => `${role}\n${path}\n${line}`;
  const lines = new Map(
    files.flatMap(({ role, path, lines }) =>
      lines.map(({ number }) => [keyOf(role, path, number), new Totals()]),
    ),
  );
  for (const { path, totals } of seen) {
    const measured = path.flatMap((frame) => {
      const { role, path } = stacks.functions[stacks.function[frame]];
      return lines.get(keyOf(role, path, stacks.line[frame])) ?? [];
    });
    for (const line of new Set(measured)) line.add(totals, line === measured.at(-1)); // recursion counts once
  }
  const written = (ns: number, samples: number) =>
    ns ? `${samples < rules.fewSamples ? "~" : ""}${duration(ns)}` : "";
  const rowOf = (line: Totals): Row => ({
    cells: [written(line.timeNs, line.samples), written(line.ownNs, line.ownSamples), ""],
    values: [line.timeNs || null, line.ownNs || null, null],
    states: line.ownNs ? { 2: line.shares()! } : {},
    tone: "plain",
    depth: 0,
  });
  return files.map((file) => {
    const rows = file.lines.map(({ number }) => rowOf(lines.get(keyOf(file.role, file.path, number))!));
    return {
      ...file,
      figures: tableOf(LINE_COLUMNS, rows),
      time: null,
      share: null,
      inside: {},
      operators: {},
      notes: rows.some(({ cells }) => cells.some((text) => text.startsWith("~")))
        ? [{ type: "paragraph", pieces: [fewSamplesNote()], tone: "faint" }]
        : [],
    };
  });
}

export function flamesIn(stretch: Stretch): Flames {
  return {
    timed: true,
    flat: false,
    withOperators: false,
    devices: [],
    folded: forestIn(stretch, true),
    whole: forestIn(stretch, false),
  };
}

/** Folded, a library's frames count for the one through which it was entered. */
function forestIn({ stacks, seen }: Stretch, isFolded: boolean): Forest {
  const functionOf = (frame: number) => stacks.functions[stacks.function[frame]];
  const threads = new Map<
    number,
    { calls: { parent: number | null; frame: number; totals: Totals }[]; ids: Map<string, number> }
  >();
  for (const { path, totals } of seen) {
    const [root, ...frames] = path;
    if (!threads.has(root)) threads.set(root, { calls: [], ids: new Map() });
    const { calls, ids } = threads.get(root)!;
    const isInner = (frame: number, n: number) =>
      n > 0 && [frame, frames[n - 1]].every((one) => functionOf(one).kind === "library");
    const shown = frames.filter((frame, n) => !(isFolded && isInner(frame, n)));
    let parent: number | null = null;
    for (const frame of shown) {
      const key: string = `${parent} ${stacks.function[frame]}`;
      if (!ids.has(key)) ids.set(key, calls.push({ parent, frame, totals: new Totals() }) - 1);
      parent = ids.get(key)!;
      calls[parent].totals.add(totals, frame === shown.at(-1));
    }
  }
  const found = [...threads].map(([root, { calls }]): Thread => ({
    ...functionOf(root),
    frames: calls.map(({ parent, frame, totals }): Frame => ({
      ...functionOf(frame),
      parent,
      count: null,
      samples: totals.samples,
      rough: totals.samples < rules.fewSamples,
      states: totals.shares(),
      timeNs: totals.timeNs,
      cpuNs: totals.cpuNs,
      selfNs: totals.ownNs,
      allocated: [],
      folded: 0,
    })),
  }));
  const order = ({ role, name }: Thread) =>
    2 * Number(role !== "main") + Number(!name.startsWith("MainThread"));
  return { threads: found.sort((a, b) => order(a) - order(b)), leftOut: stacks.leftOut };
}
