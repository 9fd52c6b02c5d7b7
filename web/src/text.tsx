// Users' text: highlighted, quoted or linked, and always text.

import hljs from "highlight.js/lib/core";
import python from "highlight.js/lib/languages/python";
import { useContext, useMemo } from "preact/hooks";
import type { SourceFile } from "./data";
import { Files, Role } from "./hooks";
import { Link, type Route } from "./route";

hljs.registerLanguage("python", python);

export type Token = [text: string, style: string];

const LONGEST_HIGHLIGHTED = 2000; // characters of a line; beyond, it is data, and slow to scan

/** Line by line, though a string may span several. */
export function highlighted(lines: string[]): Token[][] {
  const isLong = (line: string) => line.length > LONGEST_HIGHLIGHTED;
  const code = lines.map((line) => (isLong(line) ? "" : line)).join("\n");
  const template = document.createElement("template");
  template.innerHTML = hljs.highlight(code, { language: "python", ignoreIllegals: true }).value;
  const found: Token[][] = [[]];
  const walker = document.createTreeWalker(template.content, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode());) {
    const style = node.parentElement?.className ?? "";
    node.nodeValue!.split("\n").forEach((piece, n) => {
      if (n) found.push([]);
      if (piece) found.at(-1)!.push([piece, style]);
    });
  }
  return lines.map((line, n) => (isLong(line) ? [[line, ""]] : found[n]));
}

export function Tokens({ tokens }: { tokens: Token[] }) {
  return <code>{tokens.map(([text, style]) => (style ? <span class={style}>{text}</span> : text))}</code>;
}

export function Code({ text }: { text: string }) {
  return <Tokens tokens={useMemo(() => highlighted([text])[0], [text])} />;
}

const QUOTE = /(?<![^\s(])(?:`([^`\s](?:[^`]*[^`\s])?)`|(``+) (.+?) \2)(?![`\w])/gs;

/** Sentences quote commands and source in backticks, as proflens.wording.labels.quoted writes them. */
export function Prose({ text }: { text: string }) {
  const pieces = [];
  let start = 0;
  for (const found of text.matchAll(QUOTE)) {
    pieces.push(text.slice(start, found.index), found[1] ?? found[3]);
    start = found.index + found[0].length;
  }
  return <Sentence pieces={[...pieces, text.slice(start)]} />;
}

/** For a sentence that may hold a user's backticks, and so comes split into text and code in turn. */
export function Sentence({ pieces }: { pieces: string[] }) {
  return (
    <>
      {pieces.map((piece, n) =>
        n % 2 ? quoted(piece, /^$|\. $/.test(pieces[n - 1])) : <Linked text={piece} />,
      )}
    </>
  );
}

const PLACE = /([^\s(]+\.py:\d+)/;

/** Plain text, in which each `file.py:12` leads to its line. */
export function Linked({ text }: { text: string }) {
  return (
    <>{text.split(PLACE).map((piece, n) => (n % 2 ? <Place place={piece} /> : <Figures text={piece} />))}</>
  );
}

const FIGURE = /(\d[\d.,]* (?:[num]?s|(?:[KMGT]i)?B)\b)/;

/** Text in which no line ends between a number and its unit. */
export function Figures({ text }: { text: string }) {
  return <>{text.split(FIGURE).map((piece, n) => (n % 2 ? <span class="figure">{piece}</span> : piece))}</>;
}

const JOINT = /(?<=[a-z\d][_.#]|::)(?=[A-Za-z_])|(?<=[a-z]{3})(?=[A-Z][a-z])/;

/** A long name wraps between its words. */
export function Name({ text }: { text: string }) {
  if (PLACE.test(text)) return <Linked text={text} />;
  return <>{text.split(JOINT).flatMap((part, n) => (n ? [<wbr />, part] : part))}</>;
}

/** What the terminal reaches by an option is a tab here. */
function quoted(text: string, opensSentence: boolean) {
  const view = text.match(/^--view (calls|memory|modules|operators|ranks|stacks)$/)?.[1];
  if (!view) return <code class="quoted">{text}</code>;
  return (
    <Link to={{ view }}>
      {opensSentence ? "The" : "the"} {view} tab
    </Link>
  );
}

export const sourceRoute = (file: SourceFile, line?: number): Route => ({
  view: "lines",
  file: file.name,
  role: file.role === "main" ? undefined : file.role,
  line: line?.toString(),
});

/** Where `file.py:12` is in the source view, if the report has that file. */
export function useLineRoute(place: string | null): Route | undefined {
  const [files, role] = [useContext(Files), useContext(Role)];
  const [, name, line] = place?.match(/^(.*):(\d+)\??$/) ?? [];
  const namesakes = files.filter((file) => file.name === name);
  // A sentence has the bare name, also of a file that needs its folder to be told from a library's.
  const candidates = namesakes.length ? namesakes : files.filter((file) => file.name.endsWith(`/${name}`));
  const ran = candidates.filter((file) => file.lines.some(({ number }) => number === +line));
  if (new Set(ran.map(({ path }) => path)).size > 1) return undefined;
  const file = ran.find((file) => file.role === role) ?? ran[0] ?? namesakes[0];
  return file && sourceRoute(file, +line);
}

export function Place({ place }: { place: string }) {
  const to = useLineRoute(place);
  return to ? <Link to={to}>{place}</Link> : <>{place}</>;
}
