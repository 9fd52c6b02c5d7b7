import type { Report } from "../data";
import { Cards, Missing } from "../parts";
import { Findings } from "./summary";

export function Stacks({ report: { stacks, summary } }: { report: Report }) {
  if (!stacks.length)
    return (
      <Missing
        title="No stacks"
        text="`proflens run` and `proflens attach` keep where each thread was at the end."
      />
    );
  return (
    <>
      <Findings findings={summary.findings.filter(({ evidence }) => evidence?.view === "stacks")} />
      <Cards parts={stacks} />
    </>
  );
}
