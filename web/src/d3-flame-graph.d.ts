// The package has no types. These are the parts that the report uses.

declare module "d3-flame-graph" {
  interface FlameGraph<T> {
    (selection: unknown): void;
    width(pixels: number): this;
    height(pixels: number): this;
    cellHeight(pixels: number): this;
    inverted(rootOnTop: boolean): this;
    transitionDuration(ms: number): this;
    setLabelHandler(label: (node: { data: T }) => string): this;
    onHover(handler: (node: { data: T }) => void): this;
    destroy(): this;
  }
  export default function flamegraph<T>(): FlameGraph<T>;
}
