// The module tree. A selector narrows it to the modules that match, and those above them.

import { useMemo } from "preact/hooks";
import { Search, Switch } from "../controls";
import type { ModuleTree, Report } from "../data";
import { Absent, Parts, Title } from "../parts";
import { adjust, type Route } from "../route";
import { rules } from "../rules";
import { select } from "../selectors";
import { DataTable } from "../table";
import { counted, duration, share } from "../units";

export function Modules({ report: { modules }, route }: { report: Report; route: Route }) {
  if (!modules.trees.length) return <Absent parts={modules.parts} />;
  return (
    <>
      {modules.trees.map((tree, n) => (
        <Tree tree={tree} number={n} route={route} />
      ))}
    </>
  );
}

function selection({ nodes, wholeNs }: ModuleTree, selector: string) {
  let matches: Set<number>, misses: string[];
  try {
    ({ matches, misses } = select(nodes, selector));
  } catch (error) {
    return { status: `${(error as Error).message} `, invalid: true };
  }
  if (!matches.size) return { status: misses.join(" ") };
  const shown = new Set(matches);
  let [slowest, together] = [0, 0];
  for (const index of matches) {
    let isOutermost = true; // the figures of these add up, because none includes another
    for (let above = nodes[index].parent; above !== null; above = nodes[above].parent) {
      shown.add(above);
      isOutermost &&= !matches.has(above);
    }
    slowest = Math.max(slowest, nodes[index].timeNs);
    together += isOutermost ? nodes[index].timeNs : 0;
  }
  const total = `${duration(together)}, ${share(Math.min(together / (wholeNs || 1), 1))} of all`;
  return {
    matches,
    shown,
    status: `Selected: ${counted(matches.size, "module")}. Total: ${total}. Slowest: ${duration(slowest)}. ${misses.join(" ")}`,
  };
}

function Tree({ tree, number, route }: { tree: ModuleTree; number: number; route: Route }) {
  const selector = route.select ?? tree.selector;
  const chosen = useMemo(() => (selector.trim() ? selection(tree, selector) : undefined), [tree, selector]);
  const { matches, shown } = chosen ?? {};
  const isFolded = !matches && !route.siblings;
  return (
    <section class="card">
      <div class="toolbar">
        <Title heading={{ text: "Modules", detail: tree.detail, level: 1 }} />
        {tree.folded.rows.length < tree.whole.rows.length && (
          <div class="end">
            <Switch
              label="Fold like siblings"
              isOn={isFolded}
              disabled={Boolean(matches)}
              onChange={(isOn) => adjust({ siblings: isOn ? undefined : "all" })}
            />
          </div>
        )}
      </div>
      <div class="toolbar selector">
        <Search
          name="select"
          value={selector}
          label="Selector"
          hint="Block > Linear, #head"
          invalid={chosen?.invalid}
        />
        <p role="status" class={matches ? "" : "faint"}>
          {chosen?.status}
          {(!chosen || chosen.invalid) && `Use ${rules.selectors.forms}, with CSS combinators.`}
        </p>
      </div>
      <DataTable
        id={`modules ${number}`}
        table={isFolded ? tree.folded : tree.whole}
        only={shown && ((index) => shown.has(index))}
        rowClass={matches && ((index) => (matches.has(index) ? "selected" : "faint"))}
      />
      {isFolded && <Parts parts={tree.footer} />}
    </section>
  );
}
