// Writes config.schema.json from the validator, for completion in editors.
import { type JsonSchema, toJsonSchema } from "@valibot/to-json-schema";
import { writeFileSync } from "node:fs";
import * as v from "valibot";
import { fileSchema, resourceSchema } from "../src/config/formats/native_schema.ts";

const { $defs = {}, ...root } = toJsonSchema(fileSchema(v.record(v.string(), resourceSchema)), {
  errorMode: "ignore",
  overrideSchema: ({ valibotSchema, jsonSchema }) =>
    valibotSchema.type === "object" ? { ...jsonSchema, additionalProperties: false } : undefined,
});

/** Inlines references, and swaps the validator's "text" for the type that an editor sees. */
function forEditors(key: string, value: unknown): unknown {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  const { $ref, json, ...rest } = value as JsonSchema & { json?: JsonSchema };
  if ($ref) return forEditors(key, { ...$defs[$ref.replace("#/$defs/", "")] as object, ...rest });
  return json ? { description: rest.description, ...json } : value;
}

const text = JSON.stringify({ title: "nodeplug config", ...root }, forEditors, 2);
writeFileSync("config.schema.json", `${text}\n`);
