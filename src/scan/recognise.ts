// Looks hardware up in the table of what `scan` knows, and gives the first row that it matches.

import { textMatcher } from "../core/glob.ts";
import { KNOWLEDGE } from "./knowledge.ts";
import type { Condition, Fact, Rule, Trait } from "./rule.ts";

/** What is known of one piece of hardware. */
type Facts =
  & { readonly [fact in Exclude<Fact, "is">]?: readonly (string | undefined)[] }
  & { readonly is?: { readonly [trait in Trait]?: boolean } };

type Test = readonly [fact: Fact, matchers: readonly ((text: string) => boolean)[]];

const compiled = new Map<Rule, Test[][]>();

/**
 * The first rule in one part of the table that the facts match. Each part's last rule matches all.
 */
export function recognise(part: keyof typeof KNOWLEDGE, { is = {}, ...facts }: Facts): Rule {
  const values = { ...facts, is: Object.keys(is).filter((trait) => is[trait as Trait]) };
  const passes = ([fact, matchers]: Test): boolean =>
    values[fact]?.some((value) => value && matchers.some((matches) => matches(value))) ?? false;
  const rules: readonly Rule[] = KNOWLEDGE[part];
  return rules.find((rule) => testsOf(rule).some((tests) => tests.every(passes))) as Rule;
}

function testsOf(rule: Rule): Test[][] {
  const compile = (condition: Condition): Test[] =>
    Object.entries(condition)
      .map(([fact, globs]) => [fact as Fact, globs.split(" ").map(textMatcher)]);
  const tests = compiled.get(rule) ?? [rule.when].flat().map(compile);
  compiled.set(rule, tests);
  return tests;
}
