import { isScalar, LineCounter, parseAllDocuments, type ParsedNode } from "yaml";
import { MAX_DEPTH } from "./limits.ts";

export const TOO_DEEP = `Nesting is deeper than the limit of ${MAX_DEPTH}`;

/** A text's documents that are not empty, or the first syntax error on each line. */
export interface Parsed {
  readonly roots: readonly ParsedNode[];
  readonly errors: readonly { readonly offset: number; readonly message: string }[];
  readonly lines: LineCounter;
}

/** Parses YAML with every scalar left as text, and as leniently as Go's parsers do. */
export function parseYaml(typed: string): Parsed {
  const text = typed.replace(/\r(?!\n)/g, "\n");
  const strict = parse(text);
  if (strict.errors.length === 0) return strict;
  // JSON that is pasted into YAML closes its brackets further left than the standard allows.
  const lenient = parse(text.replace(/^ *(?=[}\]])/gm, " ".repeat(64)));
  if (lenient.errors.length === 0) return lenient;
  // The parser blames the lines around these, which look right.
  const unseen = /\u00a0|^ *\t(?=\t*[\w-])/m.exec(text);
  if (unseen === null) return strict;
  const message = `${unseen[0].endsWith("\t") ? "Tabs" : "No-break spaces"} are not spaces to YAML`;
  return { ...strict, errors: [{ offset: unseen.index, message }, ...strict.errors] };
}

function parse(text: string): Parsed {
  const lines = new LineCounter();
  const documents = parseAllDocuments(text, {
    schema: "failsafe",
    resolveKnownTags: false,
    uniqueKeys: false, // Its search for duplicates takes quadratic time, so the caller makes its own.
    prettyErrors: false,
    lineCounter: lines,
  });
  const errors = new Map<number, Parsed["errors"][number]>();
  for (const { pos: [offset], code, message } of documents.flatMap(({ errors }) => errors)) {
    const { line } = lines.linePos(offset);
    if (errors.has(line) || message.startsWith("Comments must be separated")) continue;
    const hint = /\w[[{]/.test(text.slice(offset - 1, offset + 1))
      ? "; quote a value that has [ or {"
      : "";
    errors.set(line, {
      offset,
      message: code === "RESOURCE_EXHAUSTION" ? TOO_DEEP : message + hint,
    });
  }
  const roots = documents.flatMap(({ contents: root }) =>
    root && !(isScalar(root) && !root.value) ? root : []
  );
  return { roots, errors: [...errors.values()], lines };
}
