// uPlot's axes in the page's colours, with ticks that are round in the unit that they are written in.

import type uPlot from "uplot";
import type { Unit } from "./rules";
import { precise, unitFor } from "./units";

const ROUND = Array.from({ length: 45 }, (_, n) => [1, 2, 5][n % 3] * 10 ** (Math.floor(n / 3) - 10));

const style = () => getComputedStyle(document.documentElement);
export const colour = (name: string) => style().getPropertyValue(name);

export function plainAxis(): uPlot.Axis {
  return {
    stroke: colour("--faint"),
    font: `11px ${style().fontFamily}`,
    grid: { stroke: colour("--grid"), width: 1 },
    ticks: { show: false },
    incrs: ROUND.filter((step) => step >= 1),
  };
}

export function axis(units: Unit[], scale: string): uPlot.Axis {
  const unit = ({ scales }: uPlot) => unitFor(units, Math.max(scales[scale].max!, -scales[scale].min!) / 2);
  return {
    ...plainAxis(),
    incrs: (plot) => ROUND.map((step) => Math.round(step * unit(plot)[1])).filter(Boolean),
    values: (plot, splits, _, __, step) => splits.map((value) => precise(value, step * 1.001, unit(plot))),
  };
}
