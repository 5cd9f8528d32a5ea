#!/usr/bin/env bash
# Everything that can be checked without running the product.
set -euo pipefail
export PATH=$PWD/node_modules/.bin:$PATH
deno fmt --check
deno lint
tsc
# Here Deno uses the packages that npm installed. tests/package tries it on a clone with none.
deno check --quiet --doc ./*.ts src/cli/main.ts examples/
deno doc --quiet --lint ./*.ts
tsx scripts/import_rules.ts

generated() { find gen config.schema.json -type f | sort | xargs sha256sum; }
before=$(generated)
npm run --silent generate
diff <(echo "$before") <(generated) || { echo "Generated files were out of date, and are now rewritten" >&2; exit 1; }
echo "gen/ and config.schema.json are current"
