// A memory curve. uPlot draws it; the peak, the chosen moment and the ranges are elements on top, so that
// they take clicks and the keyboard.

import { useContext, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { axis, colour } from "./axes";
import { onKeys, percent } from "./controls";
import { levels, type Curve, type Residency } from "./data";
import { Dark, Role, useWidth } from "./hooks";
import { rules } from "./rules";
import { Place } from "./text";
import { duration, precise, size, unitFor } from "./units";

export type Zoom = [fromNs: number, toNs: number];
type Points = [timeNs: number[], allocated: number[], reserved: (number | null)[]];

export const LEFT = 66;
export const RIGHT = 20;
const TOP = 30;
const AXIS = 30;
const LANES = 4;
const THINNEST_RANGE = 1.5; // pixels
const NARROWEST_NS = 100;
const CLICK_PIXELS = 4; // a press that moves less is a click
const KEY_STEPS = 100; // presses of an arrow that cross the chart

const decoded = new WeakMap<Curve, Points>();

function pointsOf(curve: Curve): Points {
  if (!decoded.has(curve)) {
    const lasting = <T,>(column: T[]) => [...column, column.at(-1)!];
    const reserved = curve.reserved ? levels(curve.reserved).map((bytes) => (bytes < 0 ? null : bytes)) : [];
    decoded.set(curve, [
      [...levels(curve.timeNs), curve.endNs],
      lasting(levels(curve.allocated)),
      lasting(reserved),
    ]);
  }
  return decoded.get(curve)!;
}

/** Each point holds until the next; before the first, nothing is known. */
export function levelsAt(curve: Curve, ns: number): { allocated?: number; reserved?: number | null } {
  if (ns > curve.endNs) return {};
  const [times, allocated, reserved] = pointsOf(curve);
  let [low, high] = [0, times.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] <= ns) low = middle + 1;
    else high = middle;
  }
  return { allocated: allocated[low - 1], reserved: reserved[low - 1] };
}

/** The row of the bucket that a time lies in. */
export const bucketAt = ({ startNs }: Residency, ns: number) => startNs.findLastIndex((start) => start <= ns);

const layerColour = ({ residency }: Curve, n: number) =>
  n === residency!.layers.length - 1 ? "--layer-rest" : `--layer-${n}`;

/**
 * The top of each layer, the highest first. Holders are known at a bucket's highest moment. Below that level,
 * what gives way first is what the buckets beside it do not hold.
 */
function stacked(curve: Curve): number[][] {
  const { residency } = curve;
  if (!residency) return [];
  const [times, allocated] = pointsOf(curve);
  const sum = (sizes: number[]) => sizes.reduce((total, size) => total + size, 0);
  const tops = times.map((ns, n) => {
    const row = Math.max(bucketAt(residency, ns), 0);
    const held = residency.layers.map(({ bytes }) => bytes[row]);
    const lasting = residency.layers.map(({ bytes }) =>
      Math.min(...bytes.slice(Math.max(row - 1, 0), row + 2)),
    );
    const [level, floor] = [allocated[n], sum(lasting)];
    const kept = Math.min(level / (floor || 1), 1);
    const passing = Math.max(level - floor, 0) / (sum(held) - floor || 1);
    let top = 0;
    return held.map((size, layer) => (top += kept * lasting[layer] + passing * (size - lasting[layer])));
  });
  return residency.layers.map((_, layer) => tops.map((point) => point[layer])).reverse();
}

export const wholeOf = (curve: Curve): Zoom => [Math.min(curve.timeNs[0], 0), curve.endNs];

/** A window of this width about `centre`, moved to lie within the whole; none if it is the whole. */
export function windowAt([first, last]: Zoom, centre: number, width: number): Zoom | undefined {
  width = Math.max(width, NARROWEST_NS);
  if (width >= last - first) return undefined;
  const from = Math.round(Math.min(Math.max(centre - width / 2, first), last - width));
  return [from, Math.round(from + width)];
}

/** What a zoom centres on: the chosen moment, else the peak, else the middle of what is shown. */
export const focusOf = (curve: Curve, [from, to]: Zoom, moment?: number) =>
  [moment ?? curve.peak.atNs, (from + to) / 2].find((ns) => from <= ns && ns <= to)!;

/** A time, with the digits that the zoom makes visible. */
export const momentName = (ns: number, [from, to]: Zoom) =>
  precise(ns, (to - from) / 500, unitFor(rules.times, Math.abs(ns)));

function options(curve: Curve, width: number, height: number): uPlot.Options {
  const paths = uPlot.paths.stepped!({ align: 1 });
  const line = { paths, points: { show: false }, width: 1.5 };
  const whole = curve.residency
    ? { width: 0 }
    : { stroke: colour("--memory"), fill: colour("--memory-wash") };
  const series: uPlot.Series[] = [{}, { ...line, ...whole }];
  if (curve.reserved) series.push({ ...line, stroke: colour("--time"), dash: [5, 4] });
  const layers = [...(curve.residency?.layers.keys() ?? [])].reverse(); // each is drawn over those above it
  series.push(...layers.map((n) => ({ ...line, width: 0, fill: colour(layerColour(curve, n)) })));
  return {
    width,
    height,
    padding: [TOP, RIGHT, 0, 0],
    legend: { show: false },
    cursor: {
      y: false,
      points: { show: false },
      drag: { x: true, y: false, setScale: false, dist: CLICK_PIXELS },
      bind: { dblclick: () => null },
    },
    scales: {
      x: { time: false },
      y: { range: (_, low, high) => [Math.min(low ?? 0, 0), Math.max(high ?? 0, 1) * 1.04] },
    },
    axes: [
      { ...axis(rules.times, "x"), size: AXIS, space: 90 },
      { ...axis(rules.sizes, "y"), size: LEFT, space: 36 },
    ],
    series,
  };
}

interface Props {
  curve: Curve;
  height: number;
  zoom?: Zoom;
  /** Where the axis is longer than the curve, whose process ended first. */
  whole?: Zoom;
  moment?: number;
  /** The moment that is described below, if the reader chose none. */
  marked?: number;
  onZoom: (zoom?: Zoom) => void;
  /** Without a time, it is the peak that was picked. */
  onPick: (ns?: number) => void;
}

export function Chart(props: Props) {
  const { curve, height, moment, marked = moment, onZoom, onPick } = props;
  const box = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLDivElement>(null);
  const width = useWidth(box);
  const dark = useContext(Dark);
  const plot = useRef<uPlot | null>(null);
  const latest = useRef(props);
  latest.current = props;
  const [peakTop, setPeakTop] = useState<number>();
  const [hover, setHover] = useState<number>();
  const whole = props.whole ?? wholeOf(curve);
  const [from, to] = props.zoom ?? whole;
  const across = (ns: number) => (ns - from) / (to - from);

  useLayoutEffect(() => {
    if (!width) return;
    const timeAt = (pixels: number) => Math.round(made.posToVal(pixels, "x"));
    const hooks: uPlot.Hooks.Arrays = {
      draw: [() => setPeakTop(made.valToPos(curve.peak.bytes, "y"))],
      setCursor: [({ cursor: { left = -1 } }) => setHover(left < 0 ? undefined : timeAt(left))],
      setSelect: [
        ({ select }) => {
          const [first, last] = [timeAt(select.left), timeAt(select.left + select.width)];
          if (select.width >= CLICK_PIXELS)
            latest.current.onZoom(windowAt(whole, (first + last) / 2, last - first));
          made.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
        },
      ],
    };
    const data = [
      ...pointsOf(curve).slice(0, curve.reserved ? 3 : 2),
      ...stacked(curve),
    ] as uPlot.AlignedData;
    const made = new uPlot({ ...options(curve, width, height), hooks }, data, canvas.current!);
    // Not `click`, which uPlot swallows once the mouse has moved at all.
    let [pressedAt, momentBefore] = [NaN, moment];
    made.over.onmousedown = ({ clientX, detail, button }) => {
      pressedAt = button === 0 ? clientX : NaN;
      if (detail === 1) momentBefore = latest.current.moment;
    };
    made.over.onmouseup = ({ clientX }) => {
      if (Math.abs(clientX - pressedAt) < CLICK_PIXELS)
        latest.current.onPick(timeAt(clientX - made.over.getBoundingClientRect().left));
    };
    made.over.ondblclick = () => {
      latest.current.onPick(momentBefore);
      latest.current.onZoom();
    };
    plot.current = made;
    return () => made.destroy();
  }, [curve, width, height, dark]);

  useLayoutEffect(() => plot.current?.setScale("x", { min: from, max: to }), [curve, width, dark, from, to]);

  const focus = focusOf(curve, [from, to], moment);
  function step(direction: number) {
    const [first, last] = whole;
    const ns = Math.round(Math.min(Math.max(focus + (direction * (to - from)) / KEY_STEPS, first), last));
    if (ns < from || ns > to) onZoom(windowAt(whole, ns, to - from));
    onPick(ns);
  }
  const keys = onKeys({
    ArrowLeft: () => step(-1),
    ArrowRight: () => step(1),
    "+": () => onZoom(windowAt(whole, focus, (to - from) / 2)),
    "-": () => onZoom(windowAt(whole, focus, (to - from) * 2)),
    "0": () => onZoom(),
    p: () => onPick(),
  });

  const isVisible = (ns?: number): ns is number => ns !== undefined && from <= ns && ns <= to;
  const at = (ns: number) => ({ left: percent(across(ns)), "--across": across(ns) });
  const { peak } = curve;
  return (
    <div
      class="chart"
      ref={box}
      tabIndex={0}
      onKeyDown={keys}
      role="group"
      aria-label={`Memory over time: ${curve.name}`}
    >
      <div ref={canvas} style={{ height: `${height}px` }} />
      <div
        class="marks"
        style={{ inset: `${TOP}px ${RIGHT}px auto ${LEFT}px`, height: `${height - TOP - AXIS}px` }}
      >
        {curve.failuresNs.filter(isVisible).map((ns) => (
          <div class="failure" style={at(ns)} />
        ))}
        {isVisible(marked) && <div class={marked === moment ? "moment" : "highest"} style={at(marked)} />}
        {isVisible(peak.atNs) && peakTop !== undefined && (
          <button class="peak" style={{ ...at(peak.atNs), top: `${peakTop}px` }} onClick={() => onPick()}>
            <span>
              <b>Peak {peak.size}</b> {peak.where}
            </span>
          </button>
        )}
      </div>
      <Ranges curve={curve} zoom={[from, to]} pixels={width - LEFT - RIGHT} onZoom={onZoom} />
      <Legend curve={curve} ns={hover ?? marked} zoom={[from, to]} />
    </div>
  );
}

function Legend({ curve, ns, zoom }: { curve: Curve; ns?: number; zoom: Zoom }) {
  const { allocated, reserved } = ns === undefined ? {} : levelsAt(curve, ns);
  const level = (
    <>
      <span class={curve.residency ? "" : "key memory"}>
        {curve.relative ? "Change since the start" : curve.residency ? "Resident" : "Allocated"}{" "}
        <b>{allocated !== undefined && size(allocated)}</b>
      </span>
      {curve.reserved && (
        <span class="key time">
          Reserved <b>{typeof reserved === "number" && size(reserved)}</b>
        </span>
      )}
      {curve.failuresNs.length > 0 && <span class="key alarm">Out of memory</span>}
      {ns !== undefined && (
        <span>
          at <b>{momentName(ns, zoom)}</b>
        </span>
      )}
    </>
  );
  // The layers have a row of their own, or they would move with each figure that the pointer brings up.
  return (
    <div class="keys" style={{ "--left": `${LEFT}px` }}>
      <div class="legend">{level}</div>
      {curve.residency && (
        <div class="legend">
          {curve.residency.layers.map(({ name }, n) => (
            <span class="key" style={{ "--colour": `var(${layerColour(curve, n)})` }}>
              <Role.Provider value={curve.role}>
                <Place place={name} />
              </Role.Provider>
            </span>
          ))}
        </div>
      )}
    </div>
  );
}

function Ranges({
  curve,
  zoom: [from, to],
  pixels,
  onZoom,
}: {
  curve: Curve;
  zoom: Zoom;
  pixels: number;
  onZoom: Props["onZoom"];
}) {
  const placed = useMemo(() => {
    const ends: number[] = [];
    return curve.ranges.flatMap(([start, time, name]) => {
      const free = ends.findIndex((end) => end <= start);
      const lane = free < 0 ? ends.length : free;
      if (lane >= LANES) return [];
      ends[lane] = start + time;
      return [{ start, time, name, lane }];
    });
  }, [curve]);
  if (!placed.length) return null;
  const isWide = ({ time }: { time: number }) => (time / (to - from)) * pixels >= THINNEST_RANGE;
  const lanes = 1 + Math.max(0, ...placed.filter(isWide).map(({ lane }) => lane));
  return (
    <div class="ranges" style={{ margin: `0 ${RIGHT}px 0 ${LEFT}px`, "--lanes": lanes }}>
      {placed.map(({ start, time, name, lane }, n) => {
        const [left, right] = [Math.max(start, from), Math.min(start + time, to)];
        const width = (right - left) / (to - from);
        const isNamed = width * pixels > 28;
        return (
          width * pixels >= THINNEST_RANGE && (
            <button
              key={n}
              style={{ left: percent((left - from) / (to - from)), width: percent(width), "--lane": lane }}
              title={`${name}: ${duration(time)}`}
              tabIndex={isNamed ? 0 : -1}
              onClick={() => onZoom(windowAt(wholeOf(curve), start + time / 2, time * 1.1))}
            >
              {isNamed && <span>{name}</span>}
            </button>
          )
        );
      })}
    </div>
  );
}
