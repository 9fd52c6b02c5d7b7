// Any table of a view: a list that sorts, or a tree that folds. Only a page of rows is drawn at a time.

import { useMemo, useRef } from "preact/hooks";
import { Bar, Sparkline } from "./controls";
import type { Column, Row, Table } from "./data";
import { NARROW_PIXELS, useFittingColumns, useWidth } from "./hooks";
import { adjust, numberIn, useNumbers, useRoute } from "./route";
import { StateCell, StateKey } from "./states";
import { Code, Linked, Name, Place } from "./text";
import { count } from "./units";

const FIRST_ROWS = 20;
const FIRST_TREE_ROWS = 100;
const MORE_ROWS = 200;
const DEEPEST_INDENT = 24;
const LONGEST_WEIGHED = 80; // characters, by which wide columns share their room
const SPARENESS: Record<string, number> = { name: 0.6, count: 0.5, share: 0.1 };

interface Order {
  column: number;
  descending: boolean;
}

interface Props {
  table: Table;
  /** Under this name the address keeps its order, its length and its closed branches. */
  id: string;
  /** Only these rows, by index. */
  only?: (index: number) => boolean;
  rowClass?: (index: number) => string;
  /** Its states are in the key of the table around it. */
  sharesKey?: boolean;
}

export function DataTable({ table, id, only, rowClass, sharesKey }: Props) {
  const { rows } = table;
  const columns = useMemo(() => withSpares(table.columns), [table]);
  const isTree = rows.some((row) => row.depth > 0);
  // Figures that a view wrote out itself have no values to sort by.
  const isSortable = !isTree && rows.length > 2 && !columns.some((column) => column.kind === "figure");
  const box = useRef<HTMLDivElement>(null);
  const shown = useFittingColumns(box, columns);
  const [order, setOrder] = useOrder(id, columns.length);
  const [[limit = isTree ? FIRST_TREE_ROWS : FIRST_ROWS], setLimit] = useNumbers(`rows ${id}`);
  // Branches are closed by their row, so they open again when other rows are shown or selected.
  const [[closedIn, ...indexes], setClosed] = useNumbers(`closed ${id}`);
  const version = isTree
    ? checksum(rows.map((row, n) => `${row.depth}${only?.(n)}${rowClass?.(n)}${row.cells[0]}`))
    : 0;
  const closed = new Set(closedIn === version ? indexes : []);

  const listed = (isTree ? unfolded(rows, closed) : sorted(rows, order)).filter((n) => !only || only(n));
  const drawn = listed.length <= limit + FIRST_ROWS / 2 ? listed : listed.slice(0, limit);
  const isNarrow = useWidth(box) < NARROW_PIXELS;
  const wide = wideColumns(columns, shown, isNarrow);
  const lengths = useMemo(() => textLengths(table), [table]);
  const wideLength = wide.reduce((sum, n) => sum + lengths[n], 0);
  const unnamedStates = drawn
    .map((index) => rows[index])
    .flatMap(({ cells, states }) =>
      shown.filter((n) => states[n] && (isNarrow || !cells[n])).map((n) => states[n]),
    );
  const filler = !wide.length && <td class="filler" />;
  const named = isTree ? columns.findIndex((column) => column.kind === "name") : -1;
  const measure = columns.find((column) => column.numeric)?.kind === "size" ? "memory" : "time";
  const classOf = (n: number) =>
    `${columns[n].numeric ? "number" : "text"} ${wide.includes(n) ? "wide" : ""}`;

  function toggle(index: number) {
    const next = new Set(closed);
    if (!next.delete(index)) next.add(index);
    setClosed(next.size ? [version, ...next] : []);
  }

  function header(n: number) {
    const { numeric, kind } = columns[n];
    const title = kind === "sparkline" ? "Over time" : columns[n].title;
    const descending = order?.column === n ? order.descending : undefined;
    const sort = () => setOrder({ column: n, descending: descending === undefined ? numeric : !descending });
    return (
      <th
        scope="col"
        class={`${classOf(n)} ${columns[n].kind === "share" ? "barred" : ""}`}
        style={wide.includes(n) ? { width: `${(100 * lengths[n]) / wideLength}%` } : undefined}
        aria-sort={descending === undefined ? undefined : descending ? "descending" : "ascending"}
      >
        {!isSortable || !title ? title : <button onClick={sort}>{title}</button>}
      </th>
    );
  }

  function branch(index: number) {
    const { depth, cells } = rows[index];
    const isParent = (rows[index + 1]?.depth ?? 0) > depth;
    return (
      <div class="branch" style={{ "--depth": Math.min(depth, DEEPEST_INDENT) }}>
        {isParent && (
          <button
            aria-expanded={!closed.has(index)}
            aria-label={cells[named]}
            onClick={() => toggle(index)}
          />
        )}
        <div class="clip" title={cells[named]}>
          <Linked text={cells[named]} />
        </div>
      </div>
    );
  }

  return (
    <div class="table" ref={box}>
      <table>
        {columns.some((column) => column.title) && (
          <thead>
            <tr>
              {shown.map(header)}
              {filler}
            </tr>
          </thead>
        )}
        <tbody>
          {drawn.map((index) => (
            <tr key={index} class={`${rows[index].tone} ${rowClass?.(index) ?? ""}`}>
              {shown.map((n) => (
                <td class={classOf(n)}>
                  {n === named
                    ? branch(index)
                    : (standIn(columns, shown, rows[index], n) ?? cell(columns[n], rows[index], n, measure))}
                </td>
              ))}
              {filler}
            </tr>
          ))}
        </tbody>
      </table>
      {!sharesKey && <StateKey shown={unnamedStates} />}
      {drawn.length < listed.length && (
        <button class="more" onClick={() => setLimit([limit + MORE_ROWS])}>
          Show more ({count(listed.length - drawn.length)} left)
        </button>
      )}
    </div>
  );
}

function checksum(texts: string[]): number {
  let sum = 0;
  for (const text of texts)
    for (let n = 0; n < text.length; n++) sum = (31 * sum + text.charCodeAt(n)) % 999_983;
  return sum;
}

/** In the address, `-2` is the second column, descending. */
function useOrder(id: string, columns: number): [Order | undefined, (order: Order) => void] {
  const signed = Math.trunc(numberIn(useRoute()[`sort ${id}`]) ?? 0);
  const column = Math.abs(signed) - 1;
  return [
    0 <= column && column < columns ? { column, descending: signed < 0 } : undefined,
    ({ column, descending }) => adjust({ [`sort ${id}`]: String((column + 1) * (descending ? -1 : 1)) }),
  ];
}

const NAMING_KINDS = ["name", "place", "code"];

/** A row must not lose all that names it with the columns that give way. */
function standIn(columns: Column[], shown: number[], { cells }: Row, n: number) {
  if (cells[n] || columns[n].kind !== "place") return undefined;
  const naming = [...columns.keys()].filter((other) => NAMING_KINDS.includes(columns[other].kind));
  const filled = naming.filter((other) => cells[other]);
  const isFirst = n === naming.find((other) => shown.includes(other));
  if (!isFirst || !filled.length || filled.some((other) => shown.includes(other))) return undefined;
  return <div class="wrap">{cells[filled[0]]}</div>;
}

function cell(column: Column, row: Row, n: number, measure: string) {
  const [text, value] = [row.cells[n], row.values[n]];
  if (row.states[n]) return <StateCell shares={row.states[n]} text={text} />;
  if (column.kind === "share" && value !== null)
    return (
      <span class="share">
        <span>{text}</span>
        <Bar fraction={value} kind={measure} />
      </span>
    );
  if (column.kind === "sparkline") return <Sparkline digits={text} />;
  if (column.title === "Verdict") return <span class={text}>{text}</span>;
  if (column.title === "Change" && /^([+-])[^+-]*(\1[^+-]*)?$/.test(text))
    return <span class={text.startsWith("+") ? "worse" : "better"}>{text}</span>;
  if (column.numeric || !text) return text;
  return (
    <div class={column.clip ? "clip" : "wrap"} title={column.clip ? text : undefined}>
      {column.kind === "code" ? (
        <Code text={text} />
      ) : column.kind === "place" && /:\d/.test(text) ? (
        <Place place={text} />
      ) : column.clip || column.kind === "label" ? (
        <Linked text={text} />
      ) : (
        <Name text={text} />
      )}
    </div>
  );
}

/** A phone is narrower than any terminal: after the view's spare columns go source, then later figures. */
function withSpares(columns: Column[]): Column[] {
  const hasPlace = columns.some((column) => column.kind === "place");
  const firstNumber = columns.findIndex((column) => column.numeric && column.kind !== "count");
  const firstText = columns.findIndex((column) => column.kind === "name" || column.kind === "place");
  return columns.map((column, n) => {
    if (column.spare || n === 0 || n === firstNumber || n === firstText) return column;
    if (column.kind === "code") return hasPlace ? { ...column, spare: 0.9 } : column;
    if (column.kind === "place" || column.kind === "label") return column;
    const first = columns[firstText];
    if (column.clip && first?.kind === "name" && !first.clip) return column; // as shapes tell operators apart
    return { ...column, spare: (SPARENESS[column.kind] ?? 0.2) + n / 1000 };
  });
}

const textLengths = ({ columns, rows }: Table) =>
  columns.map((_, n) =>
    Math.min(
      LONGEST_WEIGHED,
      rows.reduce((most, { cells }) => Math.max(most, cells[n].length), 1),
    ),
  );

/** Those that share the room which the others leave. Before figures they would part rows, but for a phone. */
function wideColumns(columns: Column[], shown: number[], isNarrow: boolean): number[] {
  const texts = shown
    .slice(shown.findLastIndex((n) => columns[n].numeric) + 1)
    .filter((n) => ["name", "code"].includes(columns[n].kind));
  const clipped = texts.filter((n) => columns[n].clip);
  const found = clipped.length ? clipped : texts.filter((n) => n === shown.at(-1));
  if (found.length || !isNarrow) return found;
  const first = shown.find((n) => columns[n].kind === "name");
  return first === undefined ? shown.slice(-1).filter((n) => columns[n].kind === "place") : [first];
}

function sorted(rows: Row[], order?: Order): number[] {
  const all = rows.map((_, n) => n);
  if (!order) return all;
  const { column, descending } = order;
  const collator = new Intl.Collator("en", { numeric: true });
  return all.sort((a, b) => {
    const [x, y] = [rows[a], rows[b]];
    const blanks = Number(!x.cells[column]) - Number(!y.cells[column]);
    const [u, v] = [x.values[column], y.values[column]];
    const difference = u !== null && v !== null ? u - v : collator.compare(x.cells[column], y.cells[column]);
    return blanks || (descending ? -difference : difference);
  });
}

function unfolded(rows: Row[], closed: Set<number>): number[] {
  const found: number[] = [];
  let hiddenBelow = Infinity;
  rows.forEach(({ depth }, n) => {
    if (depth > hiddenBelow) return;
    hiddenBelow = closed.has(n) ? depth : Infinity;
    found.push(n);
  });
  return found;
}

/** For a table whose figures the page works out. */
export const column = (title: string, kind: string, spare = 0): Column => ({
  title,
  kind,
  numeric: !["name", "place", "code", "label"].includes(kind),
  spare,
  clip: kind === "code",
});

/** Without the columns that are empty. */
export function tableOf(columns: Column[], rows: Row[]): Table {
  const kept = [...columns.keys()].filter((n) => rows.some(({ cells, states }) => cells[n] || states[n]));
  return {
    type: "table",
    columns: kept.map((n) => columns[n]),
    rows: rows.map((row) => ({
      ...row,
      cells: kept.map((n) => row.cells[n]),
      values: kept.map((n) => row.values[n]),
      states: Object.fromEntries(kept.flatMap((n, place) => (row.states[n] ? [[place, row.states[n]]] : []))),
    })),
  };
}
