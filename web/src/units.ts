// For figures that only the page can work out. They are written as proflens.wording.units writes them.

export type Unit = [name: string, factor: number, least?: number];

const TIMES: Unit[] = [
  ["ns", 1],
  ["us", 1e3],
  ["ms", 1e6],
  ["s", 1e9],
];
export const LONG_TIMES: Unit[] = [...TIMES, ["min", 60e9, 500e9], ["h", 3600e9]];
export const SIZES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"].map((name, n): Unit => [name, 1024 ** n]);

/** Python sends an exact half to the even digit; `toFixed` sends it up. */
function fixed(value: number, decimals: number): string {
  const isHalf = Math.abs(value * 2 ** (decimals + 1)) % 2 === 1;
  const scale = 10 ** decimals;
  return (isHalf ? (2 * Math.round((value * scale) / 2)) / scale : value).toFixed(decimals);
}

function digits(value: number): string {
  const magnitude = Math.abs(value);
  return fixed(value, magnitude < 9.995 ? 2 : magnitude < 99.95 ? 1 : 0);
}

function scaled(value: number, units: Unit[]): string {
  const [name, factor] = units.find((unit) => Math.abs(value) < 999.5 * unit[1]) ?? units.at(-1)!;
  return `${factor === 1 ? fixed(value, 0) : digits(value / factor)} ${name}`;
}

export function duration(ns: number): string {
  if (Math.abs(ns) >= 3600e9) return `${digits(ns / 3600e9)} h`;
  return Math.abs(ns) >= 999.5e9 ? `${digits(ns / 60e9)} min` : scaled(ns, TIMES);
}

export const size = (bytes: number) => scaled(bytes, SIZES);
export const share = (fraction: number) => `${fixed(fraction * 100, fraction >= 0.9995 ? 0 : 1)}%`;
export const count = (number: number) => number.toLocaleString("en-US");
export const counted = (number: number, noun: string) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const unitFor = (units: Unit[], value: number) =>
  units.findLast((unit) => value >= (unit[2] ?? unit[1])) ?? units[0];

/** With as many decimals as tell values `step` apart. */
export function precise(value: number, step: number, [name, factor]: Unit): string {
  const decimals = Math.min(Math.max(Math.ceil(-Math.log10(step / factor) - 1e-9), 0), 12);
  return value === 0 ? "0" : `${(value / factor).toFixed(decimals)} ${name}`;
}
