// What proflens.reporters.html puts in the page. Times are nanoseconds and sizes are bytes.

import { rules, type Rules } from "./rules";

export type Tone = "plain" | "strong" | "faint" | "warning";

export interface Column {
  title: string;
  kind: string;
  numeric: boolean;
  /** Above 0 it may be left out where room is short, the highest first. */
  spare: number;
  clip: boolean;
}

/** Fractions of a time, by the keys of `Report.states`. */
export type Shares = Record<string, number>;

export interface Row {
  cells: string[];
  values: (number | null)[];
  tone: Tone;
  depth: number;
  /** By column, for the cells that name states. */
  states: Record<number, Shares>;
}

export interface Table {
  type: "table";
  columns: Column[];
  rows: Row[];
}

export interface Heading {
  type: "heading";
  text: string;
  detail: string;
  level: number;
  /** Whose figures follow. */
  role: string | null;
}

/** Text and code in turn. */
export type Pieces = string[];

export type Part = Heading | Table | { type: "paragraph"; pieces: Pieces; tone: Tone };

export interface Finding {
  kind: string;
  name: string;
  role: string;
  /** The tab that shows why it is so, and what to choose there. */
  evidence: Record<string, string> | null;
  alarm: boolean;
  ofMemory: boolean;
  message: Pieces;
  advice: string | null;
  place: string | null;
  source: string;
}

export interface SourceFile {
  name: string;
  path: string;
  role: string;
  processes: string;
  time: string | null;
  share: number | null;
  text: string[];
  /** The lines whose text the profile does not keep. */
  omitted: number[];
  /** A row for each of `lines`. */
  figures: Table;
  lines: { number: number; function: string; earlierText: string | null }[];
  /** By line number, the library functions and native functions that take its time. */
  inside: Record<number, Table>;
  operators: Record<number, Table>;
  notes: Part[];
}

/** A column as the differences between its values. */
export type Steps = number[];

export interface Blocks {
  bytes: number[];
  startNs: Steps;
  lifeNs: number[];
  holder: number[];
  holders: [name: string, place: string, source: string][];
  total: number;
}

/** A row for each bucket of time, about the moment of its highest level. */
export interface Residency {
  startNs: number[];
  atNs: number[];
  bytes: number[];
  holders: Part[][];
  /** They add up to `bytes`. */
  layers: { name: string; bytes: number[] }[];
}

export interface Curve {
  name: string;
  device: string;
  rank: number | null;
  role: string;
  /** The process, unless this is a GPU's curve. */
  ramOf: number | null;
  /** From the start of the job to that of its process, from which its other times count. */
  delayNs: number;
  residency: Residency | null;
  endNs: number;
  timeNs: Steps;
  allocated: Steps;
  /** -1 where it was not measured. */
  reserved: Steps | null;
  relative: boolean;
  thinned: boolean;
  peak: { atNs: number; bytes: number; size: string; where: string | null };
  failuresNs: number[];
  ranges: [startNs: number, timeNs: number, name: string][];
  blocks: Blocks | null;
  noBlocks: string;
  parts: Part[];
}

/** In a thread's list, each frame is followed by its subtree. */
export interface Frame {
  parent: number | null;
  name: string;
  kind: "function" | "library" | "range" | "native";
  place: string | null;
  /** A frame has one of these two. */
  count: number | null;
  samples: number | null;
  rough: boolean;
  /** Of its self time. */
  states: Shares | null;
  timeNs: number | null;
  cpuNs: number;
  selfNs: number | null;
  allocated: (number | null)[];
  folded: number;
}

export interface Thread {
  name: string;
  role: string;
  frames: Frame[];
}

export interface Forest {
  threads: Thread[];
  leftOut: number;
}

export interface Flames {
  timed: boolean;
  /** Then `timeNs` is self time, since totals overlap. */
  flat: boolean;
  /** Those of an imported trace, below its ranges. */
  withOperators: boolean;
  devices: string[];
  folded: Forest;
  whole: Forest | null;
}

export interface ModuleNode {
  parent: number | null;
  name: string;
  path: string;
  className: string;
  timeNs: number;
}

export interface ModuleTree {
  detail: string;
  folded: Table;
  footer: Part[];
  /** Begins with a row for each of `nodes`. */
  whole: Table;
  nodes: ModuleNode[];
  /** What `--select` chose. */
  selector: string;
  wholeNs: number;
}

export interface RankBar {
  rank: number;
  timeNs: number;
  workingNs: number | null;
}

/** A stack is its parent and one more frame, and a root is a thread. Parents come first. */
export interface Stacks {
  functions: { name: string; kind: Frame["kind"]; role: string; path: string | null; place: string | null }[];
  parent: number[];
  function: number[];
  line: number[];
  leftOut: number;
  /** From here on, a row for each stack, state and column of the timeline. */
  stack: Steps;
  state: number[];
  column: number[];
  timeNs: number[];
  samples: number[];
}

export interface Track {
  name: string;
  kind: "steps" | "range" | "compiles" | "gc" | "finding";
  spans: [startNs: number, timeNs: number, name: string][];
  /** An index into the summary's findings. */
  finding: number | null;
}

export interface Timeline {
  /** Of its columns. */
  edgesNs: number[];
  /** For each state and column, the part of the column's time. A parked thread only ever waits. */
  lanes: { name: string; percents: number[][]; parked: boolean }[];
  threadsLeftOut: number;
  tracks: Track[];
  stacks: Stacks;
}

interface Page {
  title: string;
  facts: string;
  licenses: string;
  rules: Rules;
}

export interface Report extends Page {
  kind: "profile";
  firstView: string;
  /** In the order in which bars show them. */
  states: Record<string, { name: string; meaning: string; onCore: boolean }>;
  summary: {
    warnings: Part[];
    /** Without an alarm, what was looked for. */ checked: string[];
    findings: Finding[];
    parts: Part[];
    /** What the marks in `parts` mean. */
    marks: Part[];
    notices: Part[];
  };
  timeline: Timeline | null;
  stacks: Part[];
  lines: { files: SourceFile[]; parts: Part[] };
  memory: { curves: Curve[]; measured: boolean; failures: Part[]; parts: Part[] };
  calls: { flames: Flames | null; ranks: { rank: number; flames: Flames }[]; parts: Part[] };
  modules: { trees: ModuleTree[]; parts: Part[] };
  operators: { measured: boolean; parts: Part[] };
  ranks: { bars: RankBar[]; parts: Part[] };
}

export interface Diff extends Page {
  kind: "diff";
  parts: Part[];
}

export type Data = Report | Diff;

export async function unpack(base64: string): Promise<Data> {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  const stream = new Response(bytes).body!.pipeThrough(new DecompressionStream("gzip"));
  const data: Data = await new Response(stream).json();
  Object.assign(rules, data.rules);
  return data;
}

export function levels(steps: Steps): number[] {
  let level = 0;
  return steps.map((step) => (level += step));
}
