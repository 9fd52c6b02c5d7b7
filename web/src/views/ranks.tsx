// Each rank's time, split into its own work and its waiting for the others.

import { useContext, useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { axis, colour, plainAxis } from "../axes";
import { percent } from "../controls";
import type { RankBar, Report } from "../data";
import { Dark, useWidth } from "../hooks";
import { Absent, Cards } from "../parts";
import { rules } from "../rules";
import { duration } from "../units";
import { Findings } from "./summary";

const MOST_ROWS = 16;
const HEIGHT = 240;

const working = (bar: RankBar) => bar.workingNs ?? bar.timeNs;
const figures = ({ timeNs, workingNs }: RankBar) =>
  workingNs === null
    ? duration(timeNs)
    : `${duration(workingNs)} working, ${duration(timeNs - workingNs)} waiting`;

export function Ranks({ report: { ranks, summary } }: { report: Report }) {
  const { bars, parts } = ranks;
  const [pointed, setPointed] = useState<RankBar>();
  if (!bars.length) return <Absent parts={parts} />;
  const isSplit = bars.some((bar) => bar.workingNs !== null);
  const named = pointed ?? bars.reduce((most, bar) => (working(bar) > working(most) ? bar : most));
  return (
    <>
      <Findings findings={summary.findings.filter(({ evidence }) => evidence?.view === "ranks")} />
      <section class="card">
        <h2>{isSplit ? "Who works, and who waits" : "Time of each rank"}</h2>
        {bars.length > MOST_ROWS ? <Columns bars={bars} onPoint={setPointed} /> : <Rows bars={bars} />}
        <div class="legend">
          {isSplit && <span class="key time">Working</span>}
          {isSplit && <span class="key library">Waiting in communication</span>}
          {bars.length > MOST_ROWS && (
            <span class="end">
              <b>
                Rank {named.rank}
                {!pointed && " works most"}:
              </b>{" "}
              {figures(named)}
            </span>
          )}
        </div>
      </section>
      <Cards parts={parts} />
    </>
  );
}

function Rows({ bars }: { bars: RankBar[] }) {
  const longest = Math.max(1, ...bars.map((bar) => bar.timeNs));
  return (
    <div class="rank-rows">
      {bars.map((bar) => (
        <>
          <b>Rank {bar.rank}</b>
          <div>
            <i class="working" style={{ width: percent(working(bar) / longest) }} />
            <i style={{ width: percent((bar.timeNs - working(bar)) / longest) }} />
          </div>
          <small>{figures(bar)}</small>
        </>
      ))}
    </div>
  );
}

function Columns({ bars, onPoint }: { bars: RankBar[]; onPoint: (bar?: RankBar) => void }) {
  const box = useRef<HTMLDivElement>(null);
  const width = useWidth(box);
  const dark = useContext(Dark);
  useLayoutEffect(() => {
    if (!width) return;
    // The stroke keeps one straggler visible among more ranks than there are pixels.
    const paths = uPlot.paths.stepped!({ align: 1 });
    const series = (name: string) => ({
      paths,
      fill: colour(name),
      stroke: colour(name),
      points: { show: false },
    });
    const edges = (value: (bar: RankBar) => number) => bars.flatMap((bar) => [value(bar), 0]);
    const gap = bars.length * 5 < width ? 0.1 : 1e-6;
    const plot = new uPlot(
      {
        width,
        height: HEIGHT,
        legend: { show: false },
        cursor: { y: false, points: { show: false } },
        scales: { x: { time: false }, y: { range: (_, __, high) => [0, Math.max(high, 1) * 1.04] } },
        axes: [
          {
            ...plainAxis(),
            grid: { show: false },
            size: 34,
            gap: 10,
            space: 80,
            values: (_, ranks) => ranks.map((rank) => `Rank ${rank}`),
          },
          { ...axis(rules.times, "y"), size: 66, space: 36 },
        ],
        series: [{}, series("--library"), series("--time")],
        hooks: {
          setCursor: [
            ({ cursor }) => onPoint(cursor.left! < 0 ? undefined : bars[Math.floor((cursor.idx ?? 0) / 2)]),
          ],
        },
      },
      [
        bars.flatMap(({ rank }) => [rank - 0.5 + gap, rank + 0.5 - gap]),
        edges((bar) => bar.timeNs),
        edges(working),
      ],
      box.current!,
    );
    return () => plot.destroy();
  }, [bars, width, dark]);
  return (
    <div class="chart" ref={box} role="img" aria-label="The time of each rank, which the table below lists" />
  );
}
