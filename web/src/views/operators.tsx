import { Search } from "../controls";
import type { Report } from "../data";
import { Absent, Cards } from "../parts";
import type { Route } from "../route";

export function Operators({ report: { operators }, route }: { report: Report; route: Route }) {
  if (!operators.measured) return <Absent parts={operators.parts} />;
  return (
    <>
      <div class="toolbar">
        <Search name="filter" value={route.filter ?? ""} label="Filter operators and kernels" />
      </div>
      <Cards parts={operators.parts} filter={route.filter} />
    </>
  );
}
