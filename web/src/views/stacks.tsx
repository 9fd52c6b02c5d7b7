import type { Report } from "../data";
import { Cards } from "../parts";
import { Prose } from "../text";
import { Findings } from "./summary";

export function Stacks({ report: { stacks, summary } }: { report: Report }) {
  if (!stacks.length)
    return (
      <section class="card absent">
        <Prose text="This profile has no stacks. `proflens run` and `proflens attach` keep where each thread was at the end." />
      </section>
    );
  return (
    <>
      <Findings findings={summary.findings.filter(({ evidence }) => evidence?.view === "stacks")} />
      <Cards parts={stacks} />
    </>
  );
}
