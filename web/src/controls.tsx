import { adjust, type Route } from "./route";

const MOST_BUTTONS = 4;
const LONGEST_BUTTONS = 44; // characters in all

interface ChoiceProps {
  label: string;
  title?: string;
  options: string[];
  chosen: number;
  onChoose: (index: number) => void;
}

/** A few options side by side; more in a list. One option is no choice. */
export function Choice({ label, title, options, chosen, onChoose }: ChoiceProps) {
  if (options.length < 2) return null;
  if (options.length > MOST_BUTTONS || options.join("").length > LONGEST_BUTTONS)
    return (
      <select
        aria-label={label}
        title={title}
        value={chosen}
        onChange={(event) => onChoose(+event.currentTarget.value)}
      >
        {options.map((option, n) => (
          <option value={n}>{option}</option>
        ))}
      </select>
    );
  return (
    <div class="segments" role="group" aria-label={label}>
      {options.map((option, n) => (
        <button aria-pressed={n === chosen} onClick={() => onChoose(n)}>
          {option}
        </button>
      ))}
    </div>
  );
}

export function Switch(props: {
  label: string;
  isOn: boolean;
  disabled?: boolean;
  onChange: (isOn: boolean) => void;
}) {
  return (
    <label>
      <input
        type="checkbox"
        checked={props.isOn}
        disabled={props.disabled}
        onChange={() => props.onChange(!props.isOn)}
      />{" "}
      {props.label}
    </label>
  );
}

/** Its text is kept in the address, under `name`. */
export function Search(props: {
  name: string;
  value: string;
  label: string;
  hint?: string;
  invalid?: boolean;
  /** What else in the address a new text makes stale. */
  resets?: Route;
}) {
  return (
    <input
      type="search"
      aria-label={props.label}
      aria-invalid={props.invalid}
      aria-keyshortcuts="/"
      placeholder={props.hint ?? props.label}
      spellcheck={false}
      autocomplete="off"
      value={props.value}
      onInput={(event) =>
        adjust({
          [props.name]: event.currentTarget.value,
          ...props.resets,
        })
      }
    />
  );
}

export const percent = (fraction: number) => `${(100 * Math.min(Math.max(fraction, 0), 1)).toFixed(2)}%`;

/** `solid` is the part of it that is drawn at full strength. */
export function Bar({
  fraction,
  solid = fraction,
  kind,
}: {
  fraction: number;
  solid?: number;
  kind: string;
}) {
  return (
    <span class={`bar ${kind}`} aria-hidden="true">
      {solid < fraction && <i class="pale" style={{ width: percent(fraction) }} />}
      <i style={{ width: percent(solid) }} />
    </span>
  );
}

/** A bar for each digit, of which 9 is the highest. A dot is a stretch without a level. */
export function Sparkline({ digits }: { digits: string }) {
  return (
    <span class="sparkline" role="img" aria-label={`Levels from 0 to 9: ${digits}`}>
      {[...digits].map((digit) => (
        <i style={{ height: digit === "." ? 0 : percent((+digit + 1) / 10) }} />
      ))}
    </span>
  );
}

/** Runs the action of a pressed key, unless it is part of a browser's shortcut. */
export function onKeys(actions: Record<string, () => void>) {
  return (event: KeyboardEvent) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target !== event.currentTarget) return;
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  };
}
