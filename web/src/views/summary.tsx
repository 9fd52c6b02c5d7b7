import { Chart } from "../chart";
import type { Finding, Report } from "../data";
import { Absent, Cards, Parts } from "../parts";
import { go, Link } from "../route";
import { Code, Prose, Sentence, useLineRoute } from "../text";

const KIND_NAMES: Record<string, string> = { peak: "Peak memory" };

interface FindingProps {
  finding: Finding;
  advises: boolean;
}

export function FindingText({ finding, advises }: FindingProps) {
  const name = KIND_NAMES[finding.kind] ?? finding.kind.replaceAll("_", " ");
  const tone = finding.alarm ? "alarm" : finding.ofMemory ? "memory" : "time";
  return (
    <>
      <span class={`tag ${tone}`}>{name}</span>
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

function FindingItem({ finding, advises }: FindingProps) {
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

export function Summary({ report }: { report: Report }) {
  const { warnings, findings, parts, notices } = report.summary;
  const curve = report.memory.curves.at(0);
  const openAt = (ns?: number) => go({ view: "memory", at: curve?.blocks ? ns?.toString() : undefined });
  return (
    <>
      {warnings.length > 0 && !findings.some(({ kind }) => kind === "killed") && (
        <section class="card">
          <Parts parts={warnings} />
        </section>
      )}
      {findings.length > 0 && (
        <section class="card">
          <h2>Findings</h2>
          <ol class="findings">
            {findings.map((finding, n) => (
              <FindingItem
                finding={finding}
                advises={findings.findIndex(({ advice }) => advice === finding.advice) === n}
              />
            ))}
          </ol>
        </section>
      )}
      {curve && (
        <section class="card">
          <h2>
            Memory over time <small>{curve.name}</small>
          </h2>
          <Chart
            curve={curve}
            height={190}
            onPick={openAt}
            onZoom={(zoom) => go({ view: "memory", from: zoom?.[0].toString(), to: zoom?.[1].toString() })}
          />
        </section>
      )}
      {parts.length || findings.length ? <Cards parts={parts} /> : <Absent parts={report.lines.parts} />}
      <Cards parts={notices} />
    </>
  );
}
