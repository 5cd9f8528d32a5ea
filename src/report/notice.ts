// The form in which a report says one thing: a headline, and below it a few labelled facts.

import { abridged } from "../core/counting.ts";
import { MAX_NAMED, sentence } from "./phrases.ts";

/**
 * One labelled line. All its text may come from a device or a pod, and is made safe when it is
 * printed.
 */
export interface Fact {
  readonly label: string;
  readonly text: string;
  /** Set for YAML to paste, whose lines must not be broken. */
  readonly isVerbatim?: true;
}

/**
 * Something that a person should know. A problem keeps a pod from a device, and a warning may come
 * to.
 */
export interface Notice {
  readonly level: "problem" | "warning" | "note";
  readonly headline: string;
  readonly facts: readonly Fact[];
}

/** A fact, or none if there is nothing to say. */
export function fact(label: string, text: string | false | undefined): Fact[] {
  return text ? [{ label, text }] : [];
}

/** The first few of some texts under one label, and how many more there are. */
export function someFacts(label: string, texts: readonly string[], most = MAX_NAMED): Fact[] {
  return abridged(texts, howManyToShow(texts, most))
    .map((text, i) => ({ label: i === 0 ? label : "", text }));
}

/** A line that says "and 1 more" saves no room, so one item past `most` is shown too. */
export function howManyToShow({ length }: readonly unknown[], most = MAX_NAMED): number {
  return length > most + 1 ? most : length;
}

/** A notice that is one sentence, about something that is not wrong. */
export function note(headline: string): Notice {
  return { level: "note", headline, facts: [] };
}

/**
 * A reason as two facts. The daemon's reasons give the cause in their first sentence, and any fix
 * in the rest.
 *
 * @param otherwise The fix, if the reason has none.
 */
export function causeAndFix(reason: string | undefined, otherwise?: string): Fact[] {
  const [cause = "", ...rest] = reason?.split(/(?<=\S)\. (?=[A-Z])/) ?? [];
  return [...fact("Cause", sentence(cause)), ...fact("Fix", rest.join(". ") || otherwise)];
}
