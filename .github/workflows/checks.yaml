# What a hosted runner can do. The cluster tests need cgroup v1 and Debian 12: see .ci/run.
name: Checks
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read

jobs:
  test:
    strategy:
      matrix:
        node: [20, 26]
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: ${{ matrix.node }}
      - run: npm ci
      - run: npm run check
      - run: npm test
      - run: DENO_NO_PACKAGE_JSON=1 npx deno task test
      - run: bash tests/package/run.sh

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - run: helm lint deploy/chart
      - run: docker build --tag nodeplug .
      - run: docker run --rm --read-only --tmpfs /tmp --cap-drop ALL --memory 64m nodeplug demo
      - run: echo "::warning::The tests against a real kubelet do not run on hosted runners"
