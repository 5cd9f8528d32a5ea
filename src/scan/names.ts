// Names the resources that a scan writes, as in "gpu-amdgpu-1002-73bf". Pods ask for a resource by
// its name, so a name is made from the device alone, and unplugging one device renames no other.
// The exception is unlike hardware that would otherwise have one name.

import { groupBy } from "../core/values.ts";
import type { Entry } from "./entry.ts";

const MAX_NAME = 63;
/** Words of a maker's name that tell nothing. */
const FILLER = /^(inc|corp|corporation|co|ltd|limited|llc|gmbh|www|com|https?)$/;

function wordsOf(text: string | undefined): string[] {
  // The marks that this splits off letters are dropped, so that an accent does not end a word.
  return text?.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replaceAll("ß", "ss").match(
    /[a-z0-9]+/g,
  ) ?? [];
}

/**
 * A resource's name, made only from the hardware itself, so that no other device can change it.
 *
 * @param labels What the hardware is called, the fullest first. The first that fits is used, and
 * otherwise as many whole words of the last as do.
 */
export function nameOf(sort = "", labels: readonly (string | undefined)[], id?: string): string {
  const head = wordsOf(sort), tail = wordsOf(id);
  const joined = (words: readonly string[]): string => [...head, ...words, ...tail].join("-");
  const fits = (words: readonly string[]): boolean => joined(words).length <= MAX_NAME;
  const choices = labels.map(wordsOf).filter((words) => words.length > 0).map((words) =>
    words.filter((word, i) => !FILLER.test(word) && !(word === sort && i === words.length - 1))
  );
  const kept: string[] = [];
  for (const word of choices.find(fits) ?? choices.at(-1) ?? []) {
    if (fits([...kept, word])) kept.push(word);
  }
  return joined(kept);
}

/** Where unlike hardware has come to one name, each entry's name also says where it is. */
export function withDistinctNames(entries: readonly Entry[]): Entry[] {
  const named = groupBy(entries, ({ name }) => name);
  return entries.map((entry) => {
    const { name, hardware: [first] } = entry;
    if (name === undefined || named.get(name)?.length === 1) return entry;
    const place = nameOf("", [first?.address ?? first?.nodes[0]]).split("-").slice(-6).join("-");
    return { ...entry, name: nameOf("", [name], place) };
  });
}
