// What is shown lives in the address, so a link, a reload and the back button all keep the view.

import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";

export type Route = Record<string, string | undefined>;

// A notebook's frame has no address of its own.
const hasAddress = !location.href.startsWith("about:");
const SETTLE_MS = 150; // browsers limit how often an address may change

const read = (): Route => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
let current = read();
let pending: number | undefined;
const listeners = new Set<(route: Route) => void>();

function show(route: Route) {
  current = route;
  listeners.forEach((listener) => listener(route));
}

function address(route: Route): string {
  const given = Object.entries(route).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return `#${new URLSearchParams(given)}`;
}

function settle() {
  if (pending !== undefined && hasAddress) history.replaceState(null, "", address(current));
  clearTimeout(pending);
  pending = undefined;
}

addEventListener("popstate", () => {
  clearTimeout(pending);
  pending = undefined;
  show(read());
});

/** A step that the back button undoes. */
export function go(route: Route) {
  settle();
  if (hasAddress) history.pushState(null, "", address(route));
  if (route.view !== current.view || route.file !== current.file) scrollTo(0, 0);
  show(route);
}

/** A change within the view, such as a zoom or a search. */
export function adjust(changes: Route) {
  clearTimeout(pending);
  pending = setTimeout(settle, SETTLE_MS);
  show({ ...current, ...changes });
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
    <a href={address(to)} onClick={follow} aria-current={current ? "page" : undefined} {...rest}>
      {children}
    </a>
  );
}
