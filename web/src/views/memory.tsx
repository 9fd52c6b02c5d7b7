// The curve of a device, and what was alive at its peak or at a chosen moment.

import { useMemo } from "preact/hooks";
import { bucketAt, Chart, focusOf, levelsAt, momentName, wholeOf, windowAt, type Zoom } from "../chart";
import { Choice } from "../controls";
import { levels, type Blocks, type Curve, type Report, type Residency, type Row, type Table } from "../data";
import { Role } from "../hooks";
import { Absent, Cards, Parts } from "../parts";
import { adjust, go, numberIn, type Route } from "../route";
import { zoomIn, zoomRoute } from "../stretch";
import { column, DataTable, tableOf } from "../table";
import { Prose } from "../text";
import { count, share, size } from "../units";

export function Memory({ report: { memory, summary }, route }: { report: Report; route: Route }) {
  const { curves } = memory;
  if (!curves.length) return <Absent parts={memory.parts} />;
  const curve = curves[numberIn(route.curve) ?? 0] ?? curves[0];
  const [moment, wanted] = [numberIn(route.at), zoomIn(route, curve.delayNs)];
  const whole = wholeOf(curve);
  const zoom = wanted && windowAt(whole, (wanted[0] + wanted[1]) / 2, wanted[1] - wanted[0]);
  // Only resident memory knows its variables at every moment, so it also answers for requested RAM.
  const residency = curves.find((other) => other.residency && other.ramOf === curve.ramOf)?.residency;
  const shownAt = moment ?? (zoom && highestIn(curve, zoom));
  const [first, last] = zoom ?? whole;
  const onZoom = (next?: Zoom) => adjust(zoomRoute(next, curve.delayNs));
  const focus = focusOf(curve, [first, last], moment);
  return (
    <Role.Provider value={curve.role}>
      <Cards parts={memory.failures} />
      <section class="card">
        <div class="toolbar">
          <h2>Memory over time {curves.length === 1 && <small>{curve.name}</small>}</h2>
          <Choice
            label="Device"
            options={curves.map(({ name }) => name)}
            chosen={curves.indexOf(curve)}
            onChoose={(n) => go({ curve: String(n), at: undefined })}
          />
          <div class="segments end" role="group" aria-label="Zoom">
            <button aria-label="Zoom in" onClick={() => onZoom(windowAt(whole, focus, (last - first) / 2))}>
              +
            </button>
            <button
              aria-label="Zoom out"
              disabled={!zoom}
              onClick={() => onZoom(windowAt(whole, focus, (last - first) * 2))}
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
          marked={moment ?? (curve.blocks || residency ? shownAt : undefined)}
          onZoom={onZoom}
          onPick={(ns) => adjust({ at: ns?.toString() })}
        />
        <p class="faint">
          Drag to zoom.{" "}
          <Prose
            text={curve.blocks || residency ? "Click for what was alive at that moment." : curve.noBlocks}
          />
          {moment === undefined &&
            shownAt !== undefined &&
            (curve.blocks || residency) &&
            " The dotted line marks the highest level of this stretch."}
          {curve.thinned && " The curve is thinned, and keeps the extremes of each stretch."}
        </p>
      </section>
      <section class="card" aria-live="polite" key={curve}>
        {shownAt === undefined || (moment === undefined && !curve.blocks && !residency) ? (
          <Parts parts={curve.parts} />
        ) : residency && !curve.blocks ? (
          <Held residency={residency} ns={shownAt} zoom={[first, last]} />
        ) : (
          <Moment curve={curve} ns={shownAt} zoom={[first, last]} />
        )}
      </section>
      {shownAt !== undefined && curve.blocks && residency && (
        <section class="card">
          <h2>
            By variable <small>resident, at the nearest moment that was kept</small>
          </h2>
          <Parts parts={residency.holders[Math.max(bucketAt(residency, shownAt), 0)]} />
        </section>
      )}
      <Cards parts={memory.parts} />
      <Cards parts={summary.notices} />
    </Role.Provider>
  );
}

/** The moment of the highest level in a stretch. None if that is the peak, which has a table of its own. */
function highestIn(curve: Curve, [from, to]: Zoom): number | undefined {
  if (from <= curve.peak.atNs && curve.peak.atNs <= to) return undefined;
  const times = [from, ...levels(curve.timeNs).filter((ns) => from < ns && ns <= to)];
  const height = (ns: number) => levelsAt(curve, ns).allocated ?? -Infinity;
  return times.reduce((best, ns) => (height(ns) > height(best) ? ns : best));
}

function PeakButton() {
  return (
    <button class="end" onClick={() => adjust({ at: undefined, ...zoomRoute() })}>
      Show the peak
    </button>
  );
}

function Held({ residency, ns, zoom }: { residency: Residency; ns: number; zoom: Zoom }) {
  const row = Math.max(bucketAt(residency, ns), 0);
  return (
    <>
      <div class="toolbar">
        <h2>
          Alive at {momentName(residency.atNs[row], zoom)}{" "}
          <small>{size(residency.bytes[row])} resident; the nearest moment that was kept</small>
        </h2>
        <PeakButton />
      </div>
      <Parts parts={residency.holders[row]} />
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
        <PeakButton />
      </div>
      {!table ? (
        <p>
          <Prose text={curve.noBlocks} />
        </p>
      ) : allocated === undefined ? (
        <p>The first event comes later, so what was alive then is not known.</p>
      ) : table.rows.length ? (
        <DataTable id="alive" table={table} />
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

const ALIVE_COLUMNS = [
  column("Alive", "size"),
  column("Share", "share"),
  column("Blocks", "count"),
  column("Allocated by", "name"),
  column("Allocated in", "place"),
  column("Source", "code"),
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
  return tableOf(ALIVE_COLUMNS, rows);
}
