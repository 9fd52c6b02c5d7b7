import { createContext, type RefObject } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import type { Column, SourceFile } from "./data";

export const Files = createContext<SourceFile[]>([]);
/** Whose figures are shown here, and so whose a link to a line opens. */
export const Role = createContext("main");
export const Dark = createContext(false);

export const NARROW_PIXELS = 640;

type Box = RefObject<HTMLElement | null>;

export function useWidth(box: Box): number {
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const element = box.current!;
    const measure = () => setWidth(element.clientWidth);
    const observer = new ResizeObserver(() => requestAnimationFrame(measure));
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, []);
  return width;
}

/** The columns to show: spare ones are left out, one by one, until the table fits its box. */
export function useFittingColumns(box: Box, columns: Column[]): number[] {
  const width = useWidth(box);
  const [fit, setFit] = useState({ width, columns, dropped: 0 });
  const dropped = fit.width === width && fit.columns === columns ? fit.dropped : 0;
  const all = columns.map((_, n) => n);
  const spare = all
    .filter((n) => columns[n].spare > 0)
    .sort((a, b) => columns[b].spare - columns[a].spare || b - a);
  useLayoutEffect(() => {
    const { scrollWidth, clientWidth } = box.current!;
    if (width && scrollWidth > clientWidth + 1 && dropped < spare.length)
      setFit({ width, columns, dropped: dropped + 1 });
  });
  return all.filter((n) => !spare.slice(0, dropped).includes(n));
}
