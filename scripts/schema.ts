// Writes config.schema.json from the validator, for completion in editors.
import { type JsonSchema, toJsonSchema } from "@valibot/to-json-schema";
import { writeFileSync } from "node:fs";
import * as v from "valibot";
import { EXTENSION_KEY } from "../src/config/fields.ts";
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

// A resource is one mapping or a list of them, and the mapping's long schema is written once.
const variant = { $ref: "#/definitions/resource" };
const schema = {
  title: "nodeplug config",
  ...JSON.parse(JSON.stringify(root, forEditors)),
  patternProperties: { [EXTENSION_KEY.source]: { description: "Ignored. A home for anchors" } },
};
schema.definitions = { resource: schema.properties.resources.additionalProperties };
schema.properties.resources.additionalProperties = {
  anyOf: [variant, {
    description: "Variants. A node uses the first whose onNodes fits it",
    type: "array",
    minItems: 1,
    items: variant,
  }],
};

const text = JSON.stringify(schema, null, 2);
writeFileSync("config.schema.json", `${text}\n`);
