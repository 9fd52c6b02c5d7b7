// The run over time: memory, marked stretches, and what each thread was doing.

import { useContext, useMemo, useRef, useState } from "preact/hooks";
import { Chart, LEFT, momentName, RIGHT, type Zoom } from "../chart";
import { onKeys, percent } from "../controls";
import type { Curve, Report, Timeline as Data, Track } from "../data";
import { useWidth } from "../hooks";
import { Missing } from "../parts";
import { adjust, go, Link, type Route } from "../route";
import { StateKey, States } from "../states";
import { zoomIn, zoomRoute } from "../stretch";
import { counted, duration } from "../units";

const DRAG_PIXELS = 4;
const LETTER_PIXELS = 8;
const FEWEST_LETTERS = 6; // of a name that is cut short
const NO_SAMPLES = "`proflens run` records them by default.";
const IN_PERFETTO =
  "To see the operators and kernels of a trace over time, use `proflens export --to perfetto`.";

const onZoom = (zoom?: Zoom) => adjust(zoomRoute(zoom?.map(Math.round) as Zoom | undefined));

/** In the job's time. */
function aligned(curve: Curve): Curve {
  const later = (ns: number) => ns + curve.delayNs;
  const { residency } = curve;
  return {
    ...curve,
    endNs: later(curve.endNs),
    timeNs: curve.timeNs.with(0, later(curve.timeNs[0])),
    peak: { ...curve.peak, atNs: later(curve.peak.atNs) },
    failuresNs: curve.failuresNs.map(later),
    residency: residency && { ...residency, startNs: residency.startNs.map(later) },
    ranges: [],
  };
}

export function Timeline({
  report: { timeline, memory, operators },
  route,
}: {
  report: Report;
  route: Route;
}) {
  const states = Object.keys(useContext(States));
  const first = memory.curves.at(0);
  const curve = useMemo(() => first && aligned(first), [first]);
  if (!timeline)
    return (
      <Missing
        title="No samples over time"
        text={operators.measured ? `${NO_SAMPLES} ${IN_PERFETTO}` : NO_SAMPLES}
      />
    );
  const whole: Zoom = [0, Math.max(curve?.endNs ?? 0, timeline.edgesNs.at(-1)!)];
  const zoom = [zoomIn(route)].find((found) => found && found[0] < whole[1] && found[1] > 0);
  const shown = zoom ?? whole;
  const used = states.filter((_, n) => timeline.lanes.some(({ percents }) => percents[n].some(Boolean)));
  return (
    <section class="card">
      <div class="toolbar">
        <h2>
          Timeline{" "}
          <small>
            {momentName(shown[0], shown)} to {momentName(shown[1], shown)}
          </small>
        </h2>
        <button class="end" disabled={!zoom} onClick={() => onZoom()}>
          Whole run
        </button>
      </div>
      <p class="faint">
        Drag over a stretch to see only that: here, in <Link to={{ view: "lines" }}>Source</Link>, in{" "}
        <Link to={{ view: "calls" }}>Calls</Link> and in <Link to={{ view: "memory" }}>Memory</Link>.
      </p>
      {curve && <div class="lane-name">{curve.name}</div>}
      {curve && (
        <Chart
          curve={curve}
          height={160}
          zoom={zoom}
          whole={whole}
          onZoom={onZoom}
          onPick={(ns) =>
            go({ view: "memory", curve: undefined, at: ns === undefined ? ns : String(ns - curve.delayNs) })
          }
        />
      )}
      <Lanes timeline={timeline} zoom={shown} whole={whole} />
      <StateKey shown={[Object.fromEntries(used.map((state) => [state, 1]))]} />
      <p class="faint">
        A lane is blank where its thread has no samples.
        {timeline.lanes.some(({ parked }) => parked) && " Threads that only wait have thin lanes."}
        {timeline.threadsLeftOut > 0 && ` Not shown: ${counted(timeline.threadsLeftOut, "thread")}.`}
      </p>
    </section>
  );
}

function Lanes({ timeline, zoom, whole }: { timeline: Data; zoom: Zoom; whole: Zoom }) {
  const [from, to] = zoom;
  const [drag, setDrag] = useState<[start: number, now: number]>(); // as parts of the width
  const box = (event: PointerEvent) => (event.currentTarget as Element).getBoundingClientRect();
  const across = (event: PointerEvent) =>
    Math.min(Math.max((event.clientX - box(event).left) / box(event).width, 0), 1);
  function release(event: PointerEvent) {
    const ends = drag ? [drag[0], across(event)].sort((a, b) => a - b) : [0, 0];
    setDrag(undefined);
    if ((ends[1] - ends[0]) * box(event).width >= DRAG_PIXELS)
      onZoom(ends.map((part) => from + part * (to - from)) as Zoom);
  }
  function move(event: PointerEvent) {
    if (!drag) return;
    // Only now, or a click would not reach the span under it.
    if (Math.abs(across(event) - drag[0]) * box(event).width >= DRAG_PIXELS)
      (event.currentTarget as Element).setPointerCapture(event.pointerId);
    setDrag([drag[0], across(event)]);
  }
  function show(centre: number, width: number) {
    const start = Math.min(Math.max(centre - width / 2, whole[0]), whole[1] - width);
    onZoom(width < whole[1] - whole[0] ? [start, start + width] : undefined);
  }
  const [centre, width] = [(from + to) / 2, to - from];
  const keys = onKeys({
    ArrowLeft: () => show(centre - width / 4, width),
    ArrowRight: () => show(centre + width / 4, width),
    "+": () => show(centre, Math.max(width / 2, 1000)),
    "-": () => show(centre, width * 2),
    "0": () => onZoom(),
  });
  return (
    <div
      class="lanes"
      style={{ "--left": `${LEFT}px`, "--right": `${RIGHT}px` }}
      tabIndex={0}
      role="group"
      aria-label="Threads over time: + and - zoom, arrows move"
      onKeyDown={keys}
      onPointerDown={(event) => event.button === 0 && setDrag([across(event), across(event)])}
      onPointerMove={move}
      onPointerUp={release}
      onPointerCancel={() => setDrag(undefined)}
    >
      {timeline.tracks.map((track) => (
        <TrackRow track={track} zoom={zoom} />
      ))}
      {timeline.lanes.map((lane) => (
        <Lane lane={lane} edges={timeline.edgesNs} from={from} to={to} />
      ))}
      {drag && (
        <div
          class="dragged"
          style={{ left: percent(Math.min(...drag)), width: percent(Math.abs(drag[1] - drag[0])) }}
        />
      )}
    </div>
  );
}

function TrackRow({ track, zoom: [from, to] }: { track: Track; zoom: Zoom }) {
  const box = useRef<HTMLDivElement>(null);
  const letters = useWidth(box) / LETTER_PIXELS;
  // A step's number that is cut short would read as another.
  const needed = ({ length }: string) =>
    0.5 + (track.kind === "steps" ? length : Math.min(length, FEWEST_LETTERS));
  return (
    <div class="track" data-track={track.kind} ref={box}>
      <div class="clip">
        {track.finding === null ? track.name : <Link to={{ view: "summary" }}>{track.name}</Link>}
      </div>
      <div class="spans">
        {track.spans.map(([start, time, name], n) => {
          const [left, right] = [Math.max(start, from), Math.min(start + time, to)];
          const width = (right - left) / (to - from);
          return (
            width > 0 && (
              <i
                key={n}
                style={{ left: percent((left - from) / (to - from)), width: percent(width) }}
                title={`${track.kind === "steps" ? "Step " : ""}${name}: ${duration(time)}`}
                onClick={() => onZoom([start, start + time])}
              >
                {width * letters >= needed(name) &&
                  !track.name.toLowerCase().endsWith(name.toLowerCase()) &&
                  name}
              </i>
            )
          );
        })}
      </div>
    </div>
  );
}

/** Each column stacks its states from the bottom. Colour is never the only cue: the label has the shares. */
function Lane({
  lane,
  edges,
  from,
  to,
}: {
  lane: Data["lanes"][0];
  edges: number[];
  from: number;
  to: number;
}) {
  const states = Object.entries(useContext(States));
  const { paths, label } = useMemo(() => {
    const x = edges.map((ns) => (1000 * (Math.min(Math.max(ns, from), to) - from)) / (to - from));
    const floors = edges.map(() => 100);
    const shares = states.map(() => 0);
    const paths = lane.percents.map((percents, state) =>
      percents
        .map((height, n) => {
          if (!height || x[n] === x[n + 1]) return "";
          shares[state] += (height * (x[n + 1] - x[n])) / 1000;
          floors[n] -= height;
          return `M${x[n].toFixed(2)} ${floors[n]}H${x[n + 1].toFixed(2)}v${height}H${x[n].toFixed(2)}z`;
        })
        .join(""),
    );
    const lived = shares.reduce((sum, share) => sum + share, 0) / 100 || 1;
    shares.forEach((share, n) => (shares[n] = share / lived));
    const named = [...states.keys()].filter((n) => shares[n] >= 5).sort((a, b) => shares[b] - shares[a]);
    return { paths, label: named.map((n) => `${shares[n].toFixed(0)}% ${states[n][1].name}`).join(", ") };
  }, [lane, from, to]);
  return (
    <div class={`lane ${lane.parked ? "parked" : ""}`}>
      <div class="clip" title={lane.name}>
        {lane.name}
      </div>
      <small>{label}</small>
      <svg viewBox="0 0 1000 100" preserveAspectRatio="none" aria-hidden="true">
        {paths.map((path, n) => path && <path d={path} fill={`var(--state-${states[n][0]})`} />)}
      </svg>
    </div>
  );
}
