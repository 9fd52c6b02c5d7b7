// For figures that only the page can work out, in the units of proflens.wording.units.

import { rules, type Unit } from "./rules";

/** Python sends an exact half to the even digit; `toFixed` sends it up. */
function fixed(value: number, decimals: number): string {
  const isHalf = Math.abs(value * 2 ** (decimals + 1)) % 2 === 1;
  const scale = 10 ** decimals;
  return (isHalf ? (2 * Math.round((value * scale) / 2)) / scale : value).toFixed(decimals);
}

const grouped = (text: string) => text.replace(/\B(?=(\d{3})+$)/g, ",");
const digits = (value: number) =>
  grouped(fixed(value, rules.decimals.filter((limit) => Math.abs(value) < limit).length));

export const unitFor = (units: Unit[], value: number) =>
  units.findLast(([, , least]) => Math.abs(value) >= least) ?? units[0];

function scaled(value: number, units: Unit[]): string {
  const [name, factor] = unitFor(units, value);
  return `${factor === 1 ? fixed(value, 0) : digits(value / factor)} ${name}`;
}

export const duration = (ns: number) => scaled(ns, rules.times);
export const size = (bytes: number) => scaled(bytes, rules.sizes);
export const share = (fraction: number) => `${fixed(fraction * 100, fraction >= rules.wholeShare ? 0 : 1)}%`;
export const count = (number: number) =>
  number < rules.counts[0][1] ? grouped(String(number)) : scaled(number, rules.counts).replace(" ", "");
export const counted = (number: number, noun: string) =>
  `${grouped(String(number))} ${noun}${number === 1 ? "" : "s"}`;

/** With as many decimals as tell values `step` apart. */
export function precise(value: number, step: number, [name, factor]: Unit): string {
  const decimals = Math.min(Math.max(Math.ceil(-Math.log10(step / factor) - 1e-9), 0), 12);
  return value === 0 ? "0" : `${(value / factor).toFixed(decimals)} ${name}`;
}
