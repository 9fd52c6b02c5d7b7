// The selectors of proflens.analysis.torch.selectors, run by the browser's own engine. Modules become elements, and
// each class, name or path in the selector becomes an attribute on the modules that have it.

import type { ModuleNode } from "./data";

const TOKEN =
  /(?<position>:(?:nth-child\([^()]*\)|first-child|last-child))|(?<kept>:not\(|[\s>+~,)])|(?<word>#?[\p{L}\p{N}_*-]+(?:\.[\p{L}\p{N}_*-]+)*)|./giu;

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

/** The indexes of the nodes that match, and the words that name none. Throws an error with a sentence for the reader. */
export function select(nodes: ModuleNode[], selector: string): { matches: Set<number>; unknown: string[] } {
  const xml = new Document();
  const elements = nodes.map(() => xml.createElement("module"));
  nodes.forEach(({ parent }, n) => {
    if (parent === null) return;
    elements[parent].append(elements[n]);
    elements[n].setAttribute("child", "");
  });

  // A browser closes what is left open.
  if (selector.split("(").length !== selector.split(")").length) throw new Error("A bracket is not closed.");
  const unknown: string[] = [];
  const alternatives = selector.split(";").filter((text) => text.trim());
  const css = [...alternatives.join(",").matchAll(TOKEN)]
    .map((match, id) => {
      const { position, kept, word } = match.groups!;
      if (position) return `${position}[child]`;
      if (kept) return kept;
      if (!word) throw new Error(`Did not expect ${match[0]} here.`);
      const test = testOf(word, nodes);
      if (!nodes.some(test)) unknown.push(word);
      nodes.forEach((node, n) => test(node) && elements[n].setAttribute(`word${id}`, ""));
      return `[word${id}]`;
    })
    .join("");

  try {
    return { matches: new Set([...nodes.keys()].filter((n) => elements[n].matches(css))), unknown };
  } catch {
    throw new Error("This is not a whole selector.");
  }
}

const pairs = (text: string) =>
  new Set([...` ${text.toLowerCase()}`].map((_, n, all) => all.slice(n, n + 2).join("")));

/** The class or name that shares most pairs of letters with a word, if that is half of them. */
export function closest(nodes: ModuleNode[], word: string): string | undefined {
  const known = new Set(nodes.flatMap(({ className, name }) => [className, `#${name}`]));
  const own = pairs(word);
  const likeness = (other: Set<string>) =>
    (2 * [...other].filter((pair) => own.has(pair)).length) / (own.size + other.size);
  const [best] = [...known].map((name) => [name, likeness(pairs(name))] as const).sort((a, b) => b[1] - a[1]);
  return best[1] >= 0.5 ? best[0] : undefined;
}
