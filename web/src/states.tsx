// What threads were doing: bars in the colours of the states, and their key.

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { percent } from "./controls";
import type { Report, Shares } from "./data";
import { share } from "./units";

export const States = createContext<Report["states"]>({});

const colour = (state: string) => ({ "--colour": `var(--state-${state})` });

/** Colour is never the only cue: the bar has its shares as its label. */
export function StateBar({ shares }: { shares: Shares }) {
  const found = Object.entries(useContext(States)).filter(([state]) => shares[state]);
  const label = found.map(([state, { name }]) => `${share(shares[state])} ${name}`).join(", ");
  return (
    <span class="states" role="img" aria-label={label} title={label}>
      {found.map(([state]) => (
        <i style={{ ...colour(state), width: percent(shares[state]) }} />
      ))}
    </span>
  );
}

export function StateCell({ shares, text }: { shares: Shares; text: string }) {
  return (
    <span class="share">
      <StateBar shares={shares} />
      <span>{text || "\u00a0"}</span>
    </span>
  );
}

export function StateKey({ shown }: { shown: Shares[] }) {
  const found = Object.entries(useContext(States)).filter(([state]) => shown.some((shares) => shares[state]));
  if (!found.length) return null;
  return (
    <div class="legend">
      {found.map(([state, { name, meaning }]) => (
        <span class="key" style={colour(state)} title={meaning}>
          {name}
        </span>
      ))}
    </div>
  );
}
