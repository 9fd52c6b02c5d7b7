import { render, type ComponentType } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { unpack, type Data, type Report } from "./data";
import { Dark, Files } from "./hooks";
import { Cards } from "./parts";
import { adjust, go, Link, restorePosition, useRoute, type Route } from "./route";
import { States } from "./states";
import { zoomIn } from "./stretch";
import { Calls } from "./views/calls";
import { Lines } from "./views/lines";
import { Memory } from "./views/memory";
import { Modules } from "./views/modules";
import { Operators } from "./views/operators";
import { Ranks } from "./views/ranks";
import { Stacks } from "./views/stacks";
import { Followed, Summary } from "./views/summary";
import { Timeline } from "./views/timeline";

interface Tab {
  view: string;
  label: string;
  Body: ComponentType<{ report: Report; route: Route }>;
  hasData: (report: Report) => unknown;
}

const TABS: Tab[] = [
  { view: "summary", label: "Summary", Body: Summary, hasData: () => true },
  { view: "lines", label: "Source", Body: Lines, hasData: (report) => report.lines.files.length },
  { view: "memory", label: "Memory", Body: Memory, hasData: (report) => report.memory.measured },
  { view: "calls", label: "Calls", Body: Calls, hasData: (report) => report.calls.flames },
  { view: "modules", label: "Modules", Body: Modules, hasData: (report) => report.modules.trees.length },
  { view: "operators", label: "Operators", Body: Operators, hasData: (report) => report.operators.measured },
  { view: "ranks", label: "Ranks", Body: Ranks, hasData: (report) => report.ranks.bars.length },
  { view: "timeline", label: "Timeline", Body: Timeline, hasData: (report) => report.timeline },
  { view: "stacks", label: "Stacks", Body: Stacks, hasData: (report) => report.stacks.length },
];

const WHOLE_RUN_TABS = ["summary", "modules", "operators", "ranks", "stacks"];

function onShortcut(event: KeyboardEvent) {
  const isTyping = (event.target as Element).matches("input, select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const tab = TABS[Number(event.key) - 1];
  const search = event.key === "/" && document.querySelector<HTMLElement>("input[type=search]");
  if (tab) go({ view: tab.view });
  else if (search) search.focus();
  else return;
  event.preventDefault();
}

function Profile({ report }: { report: Report }) {
  const route = useRoute();
  const tab = TABS.find(({ view }) => view === (route.view ?? report.firstView)) ?? TABS[0];
  useLayoutEffect(() => {
    addEventListener("keydown", onShortcut);
    return () => removeEventListener("keydown", onShortcut);
  }, []);
  return (
    <Files.Provider value={report.lines.files}>
      <nav aria-label="Views">
        <div class="column">
          {TABS.map(({ view, label, hasData }, n) => (
            <Link
              to={{ view }}
              current={view === tab.view}
              class={hasData(report) ? "" : "empty"}
              title={`${hasData(report) ? "" : "Not recorded. "}Key: ${n + 1}`}
            >
              {label}
            </Link>
          ))}
        </div>
      </nav>
      <main class="column" key={tab.view}>
        {WHOLE_RUN_TABS.includes(tab.view) && tab.hasData(report) && zoomIn(route) && report.timeline ? (
          <p class="faint">This tab shows the whole run, and not the chosen stretch.</p>
        ) : null}
        <Followed findings={report.summary.findings} route={route} />
        <States.Provider value={report.states}>
          <tab.Body report={report} route={route} />
        </States.Provider>
      </main>
    </Files.Provider>
  );
}

/** The system's theme, until the reader chooses. */
function useDark(): boolean {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const [isSystemDark, setSystemDark] = useState(system.matches);
  const { theme } = useRoute();
  const dark = theme ? theme === "dark" : isSystemDark;
  useLayoutEffect(() => {
    system.onchange = () => setSystemDark(system.matches);
  }, []);
  document.documentElement.dataset.theme = dark ? "dark" : "light"; // before charts read their colours
  return dark;
}

function Page({ data }: { data: Data }) {
  const dark = useDark();
  useLayoutEffect(() => restorePosition(), []);
  return (
    <Dark.Provider value={dark}>
      <header>
        <div class="column">
          <div>
            <h1>{data.title}</h1>
            <p>{data.facts}</p>
          </div>
          <button
            class="theme"
            aria-label="Dark theme"
            aria-pressed={dark}
            onClick={() => adjust({ theme: dark ? "light" : "dark" })}
          />
        </div>
      </header>
      {data.kind === "profile" ? (
        <Profile report={data} />
      ) : (
        <main class="column">
          <Cards parts={data.parts} />
        </main>
      )}
      <footer class="column">
        <details>
          <summary>Made by proflens, with open-source software</summary>
          <pre>{data.licenses}</pre>
        </details>
      </footer>
    </Dark.Provider>
  );
}

const root = document.getElementById("report")!;
unpack(document.getElementById("data")!.textContent!).then(
  (data) => render(<Page data={data} />, root),
  () => (root.textContent = "This report cannot be read: the file is damaged, or the browser predates 2023."),
);
