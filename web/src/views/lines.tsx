// A file's source, with time and memory beside each line.

import { useEffect, useMemo, useRef } from "preact/hooks";
import { Bar } from "../controls";
import type { Finding, Report, SourceFile } from "../data";
import { NARROW_PIXELS, Role, useFittingColumns, useWidth } from "../hooks";
import { Absent, Parts } from "../parts";
import { Link, numberIn, useNumbers, type Route } from "../route";
import { StateBar, StateKey } from "../states";
import { filesIn, StretchBar, useStretch } from "../stretch";
import { DataTable } from "../table";
import { Code, highlighted, Prose, sourceRoute, Tokens } from "../text";
import { count } from "../units";
import { FindingText } from "./summary";

const CONTEXT = 3; // lines around each one that is shown for its own sake
const SMALLEST_FULL_BAR = 2 ** 20; // bytes, or a file that allocates next to nothing would look hot
const SHORTEST_FOLD = 8;
const MOST_MEASURED = 400; // of a file that has more, the coldest lines are folded too

export function Lines({ report, route }: { report: Report; route: Route }) {
  const stretch = useStretch(report, route);
  const { parts } = report.lines;
  const files = useMemo(
    () => (stretch ? filesIn(stretch, report.lines.files) : report.lines.files),
    [stretch],
  );
  if (!files.length) return <Absent parts={parts} />;
  const file =
    files.find(({ name, role }) => name === route.file && role === (route.role ?? "main")) ?? files[0];
  return (
    <Role.Provider value={file.role}>
      <StretchBar stretch={stretch} note="Hits and memory are kept only for the whole run." />
      <div class={files.length > 1 ? "with-files" : ""}>
        {files.length > 1 && (
          <aside aria-label="Files">
            {files.map((other) => (
              <Link to={sourceRoute(other)} current={other === file} title={other.path}>
                <span class="clip">
                  {other.name}
                  {files.some(({ role }) => role !== "main") && <small> {other.role}</small>}
                </span>
                <small>{other.time}</small>
                {other.share !== null && <Bar fraction={other.share} kind="time" />}
              </Link>
            ))}
          </aside>
        )}
        <section class="card listing">
          <h2 title={file.path}>
            {file.name} <small>{file.processes}</small>
          </h2>
          <Listing
            key={file}
            file={file}
            target={numberIn(route.line)}
            findings={stretch ? [] : report.summary.findings.filter(({ role }) => role === file.role)}
          />
          <StateKey
            shown={[file.figures, ...Object.values(file.inside)].flatMap(({ rows }) =>
              rows.flatMap((row) => Object.values(row.states)),
            )}
          />
          <p class="faint">
            {file.figures.columns.some(({ title }) => title === "Time") &&
              "Time includes callees and adds up over threads; the solid part of its bar is the time outside other measured lines. "}
            {file.figures.columns.some(({ title }) => title === "Work") &&
              "Work is the part of that which made the run longer, and is what findings quote. "}
            {file.figures.columns.some(({ kind }) => kind === "size") &&
              "Rise is the highest climb within one run of a line, and net is what all its runs left behind. "}
            {file.omitted.length > 0 && (
              <Prose text="`...` stands for lines that only `--keep-private` keeps. " />
            )}
            A line's number opens its other figures
            {Object.keys(file.operators).length > 0 && " and its operators"}.
          </p>
          <Parts parts={file.notes} />
        </section>
      </div>
    </Role.Provider>
  );
}

/** Bars are to the scale of the file's largest figure in their column. */
function barsOf({ figures: { columns, rows } }: SourceFile) {
  const bars = new Map<number, { kind: string; top: number; solid: number }>();
  columns.forEach(({ title }, n) => {
    if (!["Time", "Work", "GPU time"].includes(title) && !title.endsWith(" rise")) return;
    const least = title.endsWith(" rise") ? SMALLEST_FULL_BAR : 1;
    const top = rows.reduce((top, row) => Math.max(top, row.values[n] ?? 0), least);
    const solid = title === "Time" ? columns.findIndex((column) => column.title === "Self") : n;
    bars.set(n, { kind: title.endsWith(" rise") ? "memory" : "time", top, solid });
  });
  return bars;
}

/** The lines to draw, by number, and the runs between them as pairs. */
function layOut(length: number, wanted: number[], opened: number[]): (number | number[])[] {
  const shown = new Uint8Array(length + 2);
  for (const number of wanted)
    shown.fill(1, Math.max(number - CONTEXT, 0), Math.max(number + CONTEXT + 1, 0));
  for (let n = 1; n < opened.length; n += 2) shown.fill(1, opened[n - 1], opened[n] + 1);
  const items = [];
  for (let number = 1; number <= length; number++) {
    let last = number;
    while (!shown[number] && last < length && !shown[last + 1]) last++;
    if (last - number + 1 >= SHORTEST_FOLD) items.push([number, last]);
    else for (let n = number; n <= last; n++) items.push(n);
    number = last;
  }
  return items;
}

/** A row below a line: under its source, or across the table where that is narrow. */
function Note(props: { figures: number; isNarrow: boolean; children: preact.ComponentChildren }) {
  return (
    <tr class="note">
      {!props.isNarrow && <td colSpan={props.figures + 1} />}
      <td colSpan={props.isNarrow ? props.figures + 2 : 1}>{props.children}</td>
    </tr>
  );
}

function Listing({ file, target, findings }: { file: SourceFile; target?: number; findings: Finding[] }) {
  const { columns, rows } = file.figures;
  const box = useRef<HTMLDivElement>(null);
  const shown = useFittingColumns(box, columns);
  const notePlace = { figures: shown.length, isNarrow: useWidth(box) < NARROW_PIXELS };
  const [opened, setOpened] = useNumbers(`opened ${file.name}`); // first and last lines in turn
  const { tokens, bars, heats, rowsOf, warmest } = useMemo(() => {
    const bars = barsOf(file);
    const heats = rows.map(({ values }) =>
      Math.max(0, ...[...bars.values()].map(({ top, solid }) => (values[solid] ?? 0) / top)),
    );
    const rowsOf = new Map<number, number[]>();
    file.lines.forEach(({ number }, n) => rowsOf.set(number, [...(rowsOf.get(number) ?? []), n]));
    const byHeat = heats.map((_, n) => n).sort((a, b) => heats[b] - heats[a]);
    const warmest = byHeat.slice(0, MOST_MEASURED).map((n) => file.lines[n].number);
    return { tokens: highlighted(file.text), bars, heats, rowsOf, warmest };
  }, [file]);

  useEffect(() => {
    const row = box.current!.querySelector(".target");
    const { top = 0, bottom = 0 } = row?.getBoundingClientRect() ?? {};
    if (top < 100 || bottom > innerHeight - 150) row?.scrollIntoView({ block: "center" });
  }, [target]);

  function figure(column: number, index?: number) {
    if (index === undefined) return <td />;
    const { cells, values, states } = rows[index];
    if (states[column])
      return (
        <td>
          <StateBar shares={states[column]} />
        </td>
      );
    const bar = bars.get(column);
    return (
      <td class={`number ${values[column] === 0 ? "zero" : ""}`}>
        {bar ? (
          <span class="share">
            <span>{cells[column]}</span>
            <Bar
              fraction={(values[column] ?? 0) / bar.top}
              solid={(values[bar.solid] ?? 0) / bar.top}
              kind={bar.kind}
            />
          </span>
        ) : (
          cells[column]
        )}
      </td>
    );
  }

  /** The figures of a line for whose columns there is no room. */
  function hidden(index: number) {
    const left = [...columns.keys()].filter((n) => !shown.includes(n) && rows[index].cells[n]);
    return (
      left.length > 0 && (
        <Note key="hidden" {...notePlace}>
          <div class="legend">
            {left.map((n) => (
              <span>
                {columns[n].title} <b>{rows[index].cells[n]}</b>
              </span>
            ))}
          </div>
        </Note>
      )
    );
  }

  // A finding may be about a line that has no figures, such as the one that keeps a leak.
  const lineOf = ({ place }: Finding) =>
    place?.startsWith(`${file.name}:`) ? numberIn(place.slice(file.name.length + 1)) : undefined;

  // Two functions can share a line, and a line can be edited and run again: each has a row.
  function line(number: number) {
    const indexes = rowsOf.get(number) ?? [undefined];
    const notes = findings.filter((finding) => lineOf(finding) === number);
    return [
      ...indexes.map((index) => {
        const measured = index === undefined ? undefined : file.lines[index];
        const heat =
          index === undefined ? "" : heats[index] >= 0.2 ? "strong" : heats[index] < 0.005 ? "cold" : "";
        return (
          <tr
            key={`${number} ${index}`}
            class={`${heat} ${number === target ? "target" : ""}`}
            data-line={number}
          >
            {shown.map((column) => figure(column, index))}
            <th scope="row">{measured ? <Link to={sourceRoute(file, number)}>{number}</Link> : number}</th>
            <td class="source" style={{ "--indent": Math.max(file.text[number - 1].search(/\S/), 0) }}>
              {measured?.earlierText ? (
                <Code text={measured.earlierText} />
              ) : (
                <Tokens tokens={tokens[number - 1]} />
              )}
              {indexes.length > 1 && <small> in {measured?.function}</small>}
            </td>
          </tr>
        );
      }),
      number === target && indexes[0] !== undefined && hidden(indexes[0]),
      ...notes.map((finding, n) => (
        <Note key={`${number} note ${n}`} {...notePlace}>
          <div class="finding">
            <FindingText finding={finding} advises={finding.alarm} />
          </div>
        </Note>
      )),
      (file.inside[number] || (number === target && file.operators[number])) && (
        <Note key={`${number} inside`} {...notePlace}>
          <div class="inside">
            {file.inside[number] && (
              <DataTable id={`inside ${number}`} table={file.inside[number]} sharesKey />
            )}
            {number === target && file.operators[number] && (
              <DataTable id="operators" table={file.operators[number]} />
            )}
          </div>
        </Note>
      ),
    ];
  }

  const fold = ([first, last]: number[]) => (
    <tr key={`${first} fold`} class="fold">
      <td colSpan={shown.length + 2}>
        <button onClick={() => setOpened([...opened, first, last])}>
          Show lines {count(first)} to {count(last)}
        </button>
      </td>
    </tr>
  );

  // Of a run of lines that were not kept, only the first is shown, with its `...`.
  const omitted = new Set(file.omitted);
  const isBlank = (number: number) =>
    omitted.has(number) && !file.text[number - 1].trim() && !rowsOf.has(number);
  const wanted = [...warmest, target, ...findings.map(lineOf)].filter((number) => number !== undefined);
  const items = layOut(file.text.length, wanted, opened).filter(
    (item) => typeof item !== "number" || !isBlank(item),
  );
  return (
    <div class="table" ref={box}>
      <table>
        <thead>
          <tr>
            {shown.map((n) => (
              <th scope="col" class={bars.has(n) ? "barred" : columns[n].numeric ? "number" : ""}>
                {columns[n].title}
              </th>
            ))}
            <th scope="col" class="number">
              Line
            </th>
            <th scope="col" class="source">
              Source
            </th>
          </tr>
        </thead>
        <tbody>{items.flatMap((item) => (typeof item === "number" ? line(item) : [fold(item)]))}</tbody>
      </table>
    </div>
  );
}
