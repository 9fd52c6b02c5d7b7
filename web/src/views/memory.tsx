// The curve of a device, and what was alive at its peak or at a chosen moment.

import { useMemo } from "preact/hooks";
import { Chart, focusOf, levelsAt, momentName, wholeOf, windowAt, type Zoom } from "../chart";
import { Choice } from "../controls";
import { levels, type Blocks, type Column, type Curve, type Report, type Row, type Table } from "../data";
import { Absent, Cards, Parts } from "../parts";
import { adjust, go, numberIn, type Route } from "../route";
import { DataTable } from "../table";
import { Prose } from "../text";
import { count, share, size } from "../units";

export function Memory({ report: { memory }, route }: { report: Report; route: Route }) {
  const { curves } = memory;
  if (!curves.length) return <Absent parts={memory.parts} />;
  const curve = curves[numberIn(route.curve) ?? 0] ?? curves[0];
  const [from, to, moment] = [route.from, route.to, route.at].map(numberIn);
  const zoom =
    from !== undefined && to !== undefined && from < to
      ? windowAt(curve, (from + to) / 2, to - from)
      : undefined;
  const [first, last] = zoom ?? wholeOf(curve);
  const onZoom = (next?: Zoom) => adjust({ from: next?.[0].toString(), to: next?.[1].toString() });
  const focus = focusOf(curve, [first, last], moment);
  return (
    <>
      <section class="card">
        <div class="toolbar">
          <h2>Memory over time {curves.length === 1 && <small>{curve.name}</small>}</h2>
          <Choice
            label="Device"
            options={curves.map(({ name }) => name)}
            chosen={curves.indexOf(curve)}
            onChoose={(n) => go({ view: "memory", curve: String(n) })}
          />
          <div class="segments end" role="group" aria-label="Zoom">
            <button aria-label="Zoom in" onClick={() => onZoom(windowAt(curve, focus, (last - first) / 2))}>
              +
            </button>
            <button
              aria-label="Zoom out"
              disabled={!zoom}
              onClick={() => onZoom(windowAt(curve, focus, (last - first) * 2))}
            >
              {"\u2212"}
            </button>
            <button disabled={!zoom} onClick={() => onZoom()}>
              Whole run
            </button>
          </div>
        </div>
        <Chart
          curve={curve}
          height={290}
          zoom={zoom}
          moment={moment}
          onZoom={onZoom}
          onPick={(ns) => adjust({ at: ns?.toString() })}
        />
        <p class="faint">
          Drag to zoom.{" "}
          <Prose text={curve.blocks ? "Click for what was alive at that moment." : curve.noBlocks} />
          {curve.thinned && " The curve is thinned, and keeps the extremes of each stretch."}
        </p>
      </section>
      <section class="card" aria-live="polite" key={curve}>
        {moment === undefined ? (
          <Parts parts={curve.parts} />
        ) : (
          <Moment curve={curve} ns={moment} zoom={[first, last]} />
        )}
      </section>
      <Cards parts={memory.parts} />
    </>
  );
}

function Moment({ curve, ns, zoom }: { curve: Curve; ns: number; zoom: Zoom }) {
  const { blocks } = curve;
  const { allocated } = levelsAt(curve, ns);
  const starts = useMemo(() => blocks && levels(blocks.startNs), [blocks]);
  const table = useMemo(
    () => blocks && aliveAt(blocks, starts!, ns, curve.relative ? undefined : allocated),
    [blocks, ns],
  );
  return (
    <>
      <div class="toolbar">
        <h2>
          Alive at {momentName(ns, zoom)}{" "}
          {allocated !== undefined && !curve.relative && <small>{size(allocated)} in all</small>}
        </h2>
        <button class="end" onClick={() => adjust({ at: undefined })}>
          Show the peak
        </button>
      </div>
      {!table ? (
        <p>
          <Prose text={curve.noBlocks} />
        </p>
      ) : table.rows.length ? (
        <DataTable table={table} />
      ) : (
        <p>No block was alive.</p>
      )}
      {blocks && blocks.total > blocks.bytes.length && (
        <p class="faint">
          This page holds the largest {count(blocks.bytes.length)} of {count(blocks.total)} blocks.
        </p>
      )}
    </>
  );
}

const column = (title: string, kind: string, numeric: boolean): Column => ({
  title,
  kind,
  numeric,
  spare: 0,
  clip: kind === "code",
});

const ALIVE_COLUMNS = [
  column("Alive", "size", true),
  column("Share", "share", true),
  column("Blocks", "count", true),
  column("Allocated by", "name", false),
  column("Allocated in", "place", false),
  column("Source", "code", false),
];

function aliveAt(blocks: Blocks, starts: number[], ns: number, level = 0): Table {
  const groups = new Map<number, { bytes: number; blocks: number }>();
  let known = 0;
  starts.forEach((start, n) => {
    if (ns < start || ns >= start + blocks.lifeNs[n]) return;
    const group = groups.get(blocks.holder[n]) ?? { bytes: 0, blocks: 0 };
    groups.set(blocks.holder[n], { bytes: group.bytes + blocks.bytes[n], blocks: group.blocks + 1 });
    known += blocks.bytes[n];
  });
  const whole = Math.max(level, known);
  const row = (bytes: number, number: number | null, [name, place, source]: string[]): Row => ({
    cells: [
      size(bytes),
      share(bytes / whole),
      number ? count(number) : "",
      name || (place ? "" : "(unknown)"),
      place,
      source,
    ],
    values: [bytes, bytes / whole, number, null, null, null],
    tone: number ? "plain" : "faint",
    depth: 0,
    states: {},
  });
  const rows = [...groups].map(([holder, group]) => row(group.bytes, group.blocks, blocks.holders[holder]));
  if (whole > known) rows.push(row(whole - known, null, ["Small or earlier blocks", "", ""]));
  rows.sort((a, b) => b.values[0]! - a.values[0]!);
  const used = (_: unknown, n: number) => rows.some(({ cells }) => cells[n]);
  return {
    type: "table",
    columns: ALIVE_COLUMNS.filter(used),
    rows: rows.map((row) => ({ ...row, cells: row.cells.filter(used), values: row.values.filter(used) })),
  };
}
