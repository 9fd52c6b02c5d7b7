// What every tab shows lives in the address, so a link, a reload and the back button all keep it. Where the
// reader had scrolled to, and the focus, live in the entry of the history.

import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";

export type Route = Record<string, string | undefined>;

// A notebook's frame has no address of its own.
const hasAddress = !location.href.startsWith("about:");
const SETTLE_MS = 250; // browsers limit how often an address may change

const read = (): Route => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
let current = read();
let pending: number | undefined;
let isRestoring = false;
const listeners = new Set<(route: Route) => void>();

function show(route: Route) {
  current = route;
  listeners.forEach((listener) => listener(route));
}

const changed = (changes: Route): Route => ({ ...current, ...changes });

function address(route: Route): string {
  const given = Object.entries(route).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return `#${new URLSearchParams(given)}`;
}

interface Position {
  top: number;
  focus: number;
}

const focusable = () => [...document.querySelectorAll<HTMLElement>("a, button, input, select, [tabindex]")];
const position = (): Position => ({
  top: scrollY,
  focus: focusable().indexOf(document.activeElement as HTMLElement),
});
const topOfView = new Map<string | undefined, number>();

/** Once the view is drawn, and its charts have measured their room. */
export function restorePosition(to: Position | null = hasAddress ? history.state : null) {
  if (!to) return;
  isRestoring = true;
  requestAnimationFrame(() =>
    requestAnimationFrame(() => {
      isRestoring = false;
      focusable()[to.focus]?.focus({ preventScroll: true });
      scrollTo(0, to.top);
    }),
  );
}

function settle() {
  if (hasAddress) history.replaceState(position(), "", address(current));
  clearTimeout(pending);
  pending = undefined;
}

function settleSoon() {
  if (pending === undefined) settle(); // a lone change must not be lost to a quick reload
  clearTimeout(pending);
  pending = setTimeout(settle, SETTLE_MS);
}

history.scrollRestoration = "manual"; // the browser would scroll before there is anything to scroll
addEventListener("scroll", () => isRestoring || settleSoon());
addEventListener("popstate", () => {
  clearTimeout(pending);
  pending = undefined;
  // The theme is the reader's and no entry's, unless they have just typed it into the address.
  const { theme } = history.state || !read().theme ? current : read();
  show({ ...read(), theme });
  history.replaceState(history.state, "", address(current));
  restorePosition();
});

/** A step that the back button undoes. All that it does not change stays. */
export function go(changes: Route) {
  const route = changed(changes);
  settle();
  topOfView.set(current.view, scrollY);
  if (hasAddress) history.pushState(null, "", address(route));
  if (route.view !== current.view || route.file !== current.file) scrollTo(0, 0);
  const top = Object.keys(changes).join() === "view" && topOfView.get(route.view);
  show(route);
  if (top) restorePosition({ top, focus: -1 });
}

/** A change within the view, such as a zoom or a search. */
export function adjust(changes: Route) {
  show(changed(changes));
  settleSoon();
}

export function useRoute(): Route {
  const [route, setRoute] = useState(current);
  useEffect(() => {
    listeners.add(setRoute);
    setRoute(current);
    return () => void listeners.delete(setRoute);
  }, []);
  return route;
}

/** An address can be edited, or outlive its report. */
export function numberIn(text: string | undefined): number | undefined {
  return text && Number.isFinite(Number(text)) ? Number(text) : undefined;
}

/** A list of whole numbers in the address, and a way to replace it. */
export function useNumbers(name: string): [number[], (numbers: number[]) => void] {
  const numbers = (useRoute()[name]?.match(/\d+/g) ?? []).map(Number);
  return [numbers, (next) => adjust({ [name]: next.join(".") })];
}

interface LinkProps {
  to: Route;
  class?: string;
  title?: string;
  current?: boolean;
  children: ComponentChildren;
}

export function Link({ to, current, children, ...rest }: LinkProps) {
  function follow(event: MouseEvent) {
    if (hasAddress && (event.ctrlKey || event.metaKey || event.shiftKey)) return;
    event.preventDefault();
    go(to);
  }
  return (
    <a href={address(changed(to))} onClick={follow} aria-current={current ? "page" : undefined} {...rest}>
      {children}
    </a>
  );
}
