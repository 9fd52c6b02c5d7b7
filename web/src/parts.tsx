// The headings, paragraphs and tables that every format of the report is made of.

import { useContext } from "preact/hooks";
import type { Heading, Part, Table } from "./data";
import { Role } from "./hooks";
import { DataTable } from "./table";
import { Figures, Linked, Prose, Sentence } from "./text";

export function Title({ heading }: { heading: Pick<Heading, "text" | "detail" | "level"> }) {
  const Tag = heading.level > 1 ? "h3" : "h2";
  return (
    <Tag>
      <Linked text={heading.text} />{" "}
      {heading.detail && (
        <small>
          <Figures text={heading.detail} />
        </small>
      )}
    </Tag>
  );
}

interface Props {
  parts: Part[];
  /** Keeps only the rows that hold this text. */
  filter?: string;
}

export function Parts({ parts, filter }: Props) {
  let [role, id] = [useContext(Role), "table"];
  return (
    <>
      {parts.map((part, n) => {
        if (part.type === "heading") {
          [role, id] = [part.role ?? role, `${part.text} ${part.role ?? ""}`.trim()];
        }
        return (
          <Role.Provider value={role}>
            {part.type === "heading" ? (
              <Title heading={part} />
            ) : part.type === "table" ? (
              <DataTable id={`${id} ${n}`} table={part} only={filter ? matching(part, filter) : undefined} />
            ) : (
              <p class={part.tone}>
                <Sentence pieces={part.pieces} />
              </p>
            )}
          </Role.Provider>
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
        <section class="card" key={card[0]}>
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

/** For a tab that only the page has. */
export function Missing({ title, text }: { title: string; text: string }) {
  return (
    <section class="card absent">
      <h2>{title}</h2>
      <p>
        <Prose text={text} />
      </p>
    </section>
  );
}

/** Tables show kernels without these words, and a pasted name has them. */
const plain = (text: string) =>
  text
    .toLowerCase()
    .replace(/^\s*void |at::native::|\(anonymous namespace\)::/g, "")
    .trim();

function matching({ columns, rows }: Table, filter: string) {
  const wanted = plain(filter);
  return (index: number) =>
    rows[index].cells.some((text, n) => !columns[n].numeric && plain(text).includes(wanted));
}
