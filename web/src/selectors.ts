// The selectors of proflens.analysis.torch.selectors, run by the browser's own engine. Modules become elements, and
// each class, name or path in the selector becomes an attribute on the modules that have it.

import type { ModuleNode } from "./data";
import { likeness } from "./likeness";
import { rules } from "./rules";

const TOKEN =
  /(?<position>:(?:nth-child\((?![^()]*of)[^()]*\)|first-child|last-child))|(?<kept>:not\(|[\s>+~,)])|(?<word>#?[\p{L}\p{N}_*-]+(?:\.[\p{L}\p{N}_*-]+)*)|./giu;
const CLASS = /^(\*|-?[\p{L}_][\p{L}\p{N}_-]*)$/u;

function testOf(word: string, nodes: ModuleNode[]): (node: ModuleNode) => boolean {
  if (!/[#.]/.test(word)) return (node) => word === "*" || node.className === word;
  const globs = word.replace("#", "").split(".").reverse();
  const patterns = globs.map((glob) => new RegExp(`^${glob.replace(/\*+/g, ".*")}$`));
  return (first) => {
    let node: ModuleNode | undefined = first;
    for (const pattern of patterns) {
      if (!node || !pattern.test(node.name)) return false;
      node = node.parent === null ? undefined : nodes[node.parent];
    }
    return true;
  };
}

/** Commas and semicolons part them, outside brackets. A semicolon may be left over. */
function alternatives(selector: string): string[] {
  const found = [""];
  let depth = 0;
  for (const character of selector.replace(/(^|;)(\s*;)+|;\s*$/g, "$1").replace(/;\s*$/, "")) {
    depth += Number(character === "(") - Number(character === ")");
    if (!depth && ",;".includes(character)) found.push("");
    else found[found.length - 1] += character === ";" ? "," : character;
  }
  if (depth) throw new Error("A bracket is not closed."); // a browser would close it
  return found.map((text) => text.trim());
}

/** The indexes of the nodes that match, and a sentence for each alternative that matches none. Throws a sentence. */
export function select(nodes: ModuleNode[], selector: string): { matches: Set<number>; misses: string[] } {
  const xml = new Document();
  const elements = nodes.map(() => xml.createElement("module"));
  nodes.forEach(({ parent }, n) => {
    if (parent === null) return;
    elements[parent].append(elements[n]);
    elements[n].setAttribute("child", "");
  });

  let marks = 0;
  function matching(text: string): { found: number[]; words: string[] } {
    const words: string[] = [];
    const pieces = [...text.matchAll(TOKEN)].map((match) => {
      const { position, kept, word } = match.groups!;
      if (position) return `${position}[child]`;
      if (kept) return kept;
      if (!word || !(/[#.]/.test(word) || CLASS.test(word)))
        throw new Error(`Did not expect ${match[0]} here.`);
      const isJoined = /[^\s>+~,(]$/.test(text.slice(0, match.index));
      if (isJoined && !word.startsWith("#")) throw new Error(`Did not expect ${word} here.`);
      const [test, mark] = [testOf(word, nodes), `word${marks++}`];
      nodes.forEach((node, n) => test(node) && elements[n].setAttribute(mark, ""));
      if (word !== "*") words.push(word.includes(".") && !word.startsWith("#") ? `#${word}` : word);
      return `[${mark}]`;
    });
    try {
      return { found: [...nodes.keys()].filter((n) => elements[n].matches(pieces.join(""))), words };
    } catch {
      throw new Error("This is not a whole selector.");
    }
  }

  const [matches, misses] = [new Set<number>(), new Array<string>()];
  for (const text of alternatives(selector)) {
    const { found, words } = matching(text);
    for (const index of found) matches.add(index);
    if (!found.length) misses.push(filled(rules.selectors.noMatch, `'${text}'${suggestions(nodes, words)}`));
  }
  return { matches, misses };
}

const filled = (sentence: string, text: string) => sentence.replace("{}", () => text);

function suggestions(nodes: ModuleNode[], words: string[]): string {
  const { near, noneNear, mostNear, leastLikeness, mostClasses } = rules.selectors;
  const classes = [...new Set(nodes.map(({ className }) => className))].sort();
  const names = nodes.flatMap(({ name, path }) => [name, path].filter(Boolean).map((text) => `#${text}`));
  const known = new Set([...classes, ...names].sort());
  const byLowercase = new Map([...known].map((name) => [name.toLowerCase(), name]));
  const unknown = words.filter((word) => !known.has(word));
  const meant = unknown.flatMap((word) =>
    [...byLowercase.keys()]
      .map((name) => [name, likeness(name, word.toLowerCase())] as const)
      .filter(([, ratio]) => ratio >= leastLikeness)
      .sort((a, b) => b[1] - a[1] || (a[0] < b[0] ? 1 : -1))
      .slice(0, mostNear)
      .map(([name]) => byLowercase.get(name)),
  );
  if (meant.length) return ` (${filled(near, [...new Set(meant)].join(", "))})`;
  const listed = classes.slice(0, mostClasses).join(", ") + (classes.length > mostClasses ? ", ..." : "");
  return unknown.length ? ` (${filled(noneNear, listed)})` : "";
}
