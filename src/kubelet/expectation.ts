import { equal } from "../core/values.ts";
import type { ResourceView } from "./resources.ts";

/** The most of one value that a message shows. A list can hold 76,000 IDs. */
const SHOWN = 300;

/**
 * What to wait for: some fields of a resource's view with their values, or a test of that view. The
 * plugin must also be connected, unless `connected: false` is one of the fields.
 */
export type Expectation = Partial<ResourceView> | ((view: ResourceView) => boolean);

/** Whether `view` is as expected. It must be connected, unless `expected` says otherwise. */
export function meets(view: ResourceView, expected: Expectation): boolean {
  if (typeof expected === "function") return view.connected && expected(view);
  return fieldsOf(expected).every(([key, value]) => equal(view[key], value));
}

/** Says how `view` falls short, with expected and actual values. */
export function shortfall(view: ResourceView, expected: Expectation): string {
  if (typeof expected === "function") {
    const { healthy, unhealthy, registrations } = view;
    return `Expected ${cut(String(expected))}, but got healthy ${show(healthy)}, ` +
      `unhealthy ${show(unhealthy)} and registrations ${registrations}.`;
  }
  return fieldsOf(expected).filter(([key, value]) => !equal(view[key], value))
    .map(([key, value]) => `Expected ${key} ${show(value)}, but got ${show(view[key])}.`).join(" ");
}

function fieldsOf(expected: Partial<ResourceView>): [keyof ResourceView, unknown][] {
  return Object.entries({ connected: true, ...expected }) as [keyof ResourceView, unknown][];
}

const show = (value: unknown): string => cut(String(JSON.stringify(value)));
const cut = (text: string): string => text.length > SHOWN ? `${text.slice(0, SHOWN)}…` : text;
