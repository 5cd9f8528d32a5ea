#!/usr/bin/env bash
# Installs nodeplug outside the checkout, from a tarball and from git, and uses it there.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$PWD work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tarball=$work/$(npm pack --silent --pack-destination "$work")

for source in "$tarball" "git+file://$root"; do
  project=$(mktemp -d -p "$work")
  cp tests/package/use.mjs examples/accelerators.ts "$project"
  (
    cd "$project"
    echo '{"type":"module"}' >package.json
    npm install --silent --no-audit --no-fund --allow-git=all "$source"
    node use.mjs
    "$root/node_modules/.bin/deno" run -A use.mjs
    "$root/node_modules/.bin/tsc" --noEmit --strict --module nodenext --types node \
      --typeRoots "$root/node_modules/@types" accelerators.ts
  )
  echo "It works when installed from $source"
done
