#!/usr/bin/env bash
# Uses nodeplug as an author would, from outside the checkout. It downloads packages.
set -euo pipefail
cd "$(dirname "$0")/../.."
exec node --import tsx --test --test-reporter=spec --test-concurrency=2 --test-timeout=600000 \
  tests/package/*_test.ts
