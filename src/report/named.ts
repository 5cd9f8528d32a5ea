// Narrows a report to the resource that a person has named, with or without its domain.

import { InputError, quote } from "../core/errors.ts";
import { nearest } from "../core/nearest.ts";
import { basename as withoutDomain } from "../core/paths.ts";
import { aboutResource } from "../explain/explanation.ts";
import { listOf } from "./phrases.ts";
import type { NodeAnswer } from "./answers.ts";

/** @throws {InputError} If no resource has the name, or several have it under different domains. */
export function aboutNamed(answers: readonly NodeAnswer[], typed: string): NodeAnswer[] {
  const known = [
    ...new Set(
      answers.flatMap(({ answer: { resources, skipped, hardware } }) => [
        ...[...resources, ...skipped].map(({ name }) => name),
        ...hardware.map(({ resource }) => resource),
      ]),
    ),
  ];
  const [name, ...others] = known.filter((name) => name === typed || withoutDomain(name) === typed);
  if (name === undefined) {
    throw new InputError(
      `There is no resource ${quote(typed)}. ${choiceAmong(typed, known) ?? "The config has none"}`,
    );
  }
  if (others.length > 0) {
    throw new InputError(`Give its domain too: ${listOf([name, ...others], 10)} have that name`);
  }
  return answers.map(({ node, answer }) => ({ node, answer: aboutResource(answer, name) }));
}

/**
 * Says which of some names was likely meant. A resource's domain may be what is wrong, so it is
 * tried without.
 */
export function choiceAmong(typed: string, known: readonly string[]): string | undefined {
  const like = nearest(withoutDomain(typed), known.map(withoutDomain));
  const alike = known.filter((name) => withoutDomain(name) === like);
  const meant = nearest(typed, alike) ?? alike[0];
  if (meant) return `Did you mean ${meant}?`;
  return known.length > 0 ? `Use one that exists: ${listOf(known, 10)}` : undefined;
}
