#!/usr/bin/env bash
# Everything that can be checked without running the product.
set -euo pipefail
export PATH=$PWD/node_modules/.bin:$PATH
deno fmt --check
deno lint
tsc
# These flags keep Deno off the network. tests/package runs it on a clone with no node_modules.
deno check --quiet --node-modules-dir=manual --doc ./*.ts src/cli/main.ts examples/
deno doc --quiet --no-npm --lint ./*.ts
tsx scripts/import_rules.ts

generated() { find gen config.schema.json -type f | sort | xargs sha256sum; }
before=$(generated)
npm run --silent generate
diff <(echo "$before") <(generated) || { echo "Generated files were out of date, and are now rewritten" >&2; exit 1; }
echo "gen/ and config.schema.json are current"
