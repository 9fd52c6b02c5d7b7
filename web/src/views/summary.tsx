import { Chart } from "../chart";
import type { Finding, Report } from "../data";
import { Role } from "../hooks";
import { Absent, Cards, Parts } from "../parts";
import { adjust, go, Link, numberIn, type Route } from "../route";
import { zoomRoute } from "../stretch";
import { Code, Prose, Sentence, useLineRoute } from "../text";

/** Earlier choices that would hide a finding's evidence. */
const UNCHOSEN = Object.fromEntries(
  "from to at rank frame search inverted measure filter".split(" ").map((name) => [name, undefined]),
);

interface FindingProps {
  finding: Finding;
  advises: boolean;
  /** Its number among all findings, if it has a link to its evidence. */
  leads?: number;
}

export function FindingText({ finding, advises }: FindingProps) {
  const tone = finding.alarm ? "alarm" : finding.ofMemory ? "memory" : "time";
  return (
    <>
      <span class={`tag ${tone}`}>{finding.name}</span>
      <div class="message">
        <p>
          <Sentence pieces={finding.message} />
        </p>
        {advises && finding.advice && (
          <p class="faint">
            <Prose text={finding.advice} />
          </p>
        )}
      </div>
    </>
  );
}

function FindingItem({ finding, advises, leads }: FindingProps) {
  const to = useLineRoute(finding.place);
  const quote = (
    <>
      <span class="where">{finding.place}</span>
      <Code text={finding.source} />
    </>
  );
  return (
    <li class="finding">
      <FindingText finding={finding} advises={advises} />
      {leads !== undefined && finding.evidence && (
        <Link to={{ ...UNCHOSEN, ...finding.evidence, finding: String(leads) }} class="evidence">
          Show in {finding.evidence.view.replace(/^./, (first) => first.toUpperCase())}
        </Link>
      )}
      {to ? (
        <Link to={to} class="quote">
          {quote}
        </Link>
      ) : (
        finding.source && <div class="quote">{quote}</div>
      )}
    </li>
  );
}

/** With `leads`, each has a link to its evidence. */
export function Findings({ findings, leads }: { findings: Finding[]; leads?: boolean }) {
  if (!findings.length) return null;
  return (
    <section class="card">
      <h2>Findings</h2>
      <ol class="findings">
        {findings.map((finding, n) => (
          <Role.Provider value={finding.role}>
            <FindingItem
              finding={finding}
              advises={findings.findIndex(({ advice }) => advice === finding.advice) === n}
              leads={leads ? n : undefined}
            />
          </Role.Provider>
        ))}
      </ol>
    </section>
  );
}

const LIST_THEIR_FINDINGS = ["ranks", "stacks"];

/** The finding that led here, above its evidence. */
export function Followed({ findings, route }: { findings: Finding[]; route: Route }) {
  const finding = findings[numberIn(route.finding) ?? -1];
  const view = finding?.evidence?.view;
  if (!view || view !== route.view || LIST_THEIR_FINDINGS.includes(view)) return null;
  return (
    <section class="card followed" aria-label="The finding that led here">
      <Role.Provider value={finding.role}>
        <div class="finding">
          <FindingText finding={finding} advises={false} />
        </div>
      </Role.Provider>
      <button onClick={() => adjust({ finding: undefined })}>Hide</button>
    </section>
  );
}

export function Summary({ report }: { report: Report }) {
  const { warnings, findings, parts, marks, notices } = report.summary;
  const curve = report.memory.curves.at(0);
  const openAt = (ns?: number) =>
    go({
      view: "memory",
      curve: undefined,
      ...zoomRoute(),
      at: curve?.blocks || curve?.residency ? ns?.toString() : undefined,
    });
  return (
    <>
      {warnings.length > 0 && !findings.some(({ kind }) => kind === "killed") && (
        <section class="card">
          <Parts parts={warnings} />
        </section>
      )}
      {report.summary.checked.length > 0 && (
        <section class="card">
          <h2>No fault found</h2>
          <p class="faint">Checked: {report.summary.checked.join(", ")}.</p>
        </section>
      )}
      <Findings findings={findings} leads />
      {curve && (
        <section class="card">
          <h2>
            Memory over time <small>{curve.name}</small>
          </h2>
          <Chart
            curve={curve}
            height={190}
            onPick={openAt}
            onZoom={(zoom) =>
              go({ view: "memory", curve: undefined, at: undefined, ...zoomRoute(zoom, curve.delayNs) })
            }
          />
        </section>
      )}
      {parts.length || findings.length ? <Cards parts={parts} /> : <Absent parts={report.lines.parts} />}
      <Parts parts={marks} />
      <Cards parts={notices} />
    </>
  );
}
