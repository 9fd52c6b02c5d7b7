// The headings, paragraphs and tables that every format of the report is made of.

import type { Heading, Part, Table } from "./data";
import { DataTable } from "./table";
import { Sentence } from "./text";

export function Title({ heading }: { heading: Pick<Heading, "text" | "detail" | "level"> }) {
  const Tag = heading.level > 1 ? "h3" : "h2";
  return (
    <Tag>
      {heading.text} {heading.detail && <small>{heading.detail}</small>}
    </Tag>
  );
}

interface Props {
  parts: Part[];
  /** Keeps only the rows that hold this text. */
  filter?: string;
}

export function Parts({ parts, filter }: Props) {
  return (
    <>
      {parts.map((part) => {
        if (part.type === "heading") return <Title heading={part} />;
        if (part.type === "table")
          return <DataTable table={part} only={filter ? matching(part, filter) : undefined} />;
        return (
          <p class={part.tone}>
            <Sentence pieces={part.pieces} />
          </p>
        );
      })}
    </>
  );
}

/** A card for each main heading. */
export function Cards({ parts, filter }: Props) {
  const cards: Part[][] = [];
  for (const part of parts) {
    if (!cards.length || (part.type === "heading" && part.level === 1)) cards.push([]);
    cards.at(-1)!.push(part);
  }
  const hasMatch = (part: Part) =>
    part.type === "table" && part.rows.some((_, n) => matching(part, filter!)(n));
  const found = filter ? cards.filter((card) => card.some(hasMatch)) : cards;
  if (filter && !found.length) return <section class="card absent">No row matches.</section>;
  return (
    <>
      {found.map((card) => (
        <section class="card">
          <Parts parts={card} filter={filter} />
        </section>
      ))}
    </>
  );
}

/** A view without data: its parts say how to record some. */
export function Absent({ parts }: { parts: Part[] }) {
  if (parts.some((part) => part.type === "table")) return <Cards parts={parts} />;
  return (
    <section class="card absent">
      <Parts parts={parts} />
    </section>
  );
}

function matching({ columns, rows }: Table, filter: string) {
  const wanted = filter.toLowerCase();
  return (index: number) =>
    rows[index].cells.some((text, n) => !columns[n].numeric && text.toLowerCase().includes(wanted));
}
