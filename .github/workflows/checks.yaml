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

  chart:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v5
      - run: helm lint deploy/chart
      - run: echo "::warning::The tests against a real kubelet do not run on hosted runners"

  # The Dockerfile runs what it has built, native code included, so each architecture proves itself.
  image:
    strategy:
      matrix:
        include:
          - { arch: amd64, platform: linux/amd64, runner: ubuntu-24.04 }
          - { arch: arm64, platform: linux/arm64, runner: ubuntu-24.04-arm }
          - arch: armv7
            platform: linux/arm/v7
            runner: ubuntu-24.04
            build-args: --build-arg BASE_IMAGE=node:22-slim --build-arg FORM=script
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    env:
      ARCH: ${{ matrix.arch }}
      DOCKER_DEFAULT_PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v5
      - if: matrix.arch == 'armv7'
        uses: docker/setup-qemu-action@v3
        with:
          platforms: arm
      - run: echo "IMAGE=localhost/nodeplug:$(jq -r .version package.json)" >> "$GITHUB_ENV"
      - run: docker build ${{ matrix.build-args }} --tag "$IMAGE" .
      # An emulator's own memory would count against the limit.
      - run: >-
          docker run --rm --read-only --tmpfs /tmp --cap-drop ALL
          ${{ matrix.arch != 'armv7' && '--memory 64m' || '' }} "$IMAGE" demo
      - name: Save the image, and take the executable from it
        if: github.ref_type == 'tag'
        run: |
          mkdir out
          docker save "$IMAGE" | gzip > "out/nodeplug-image-$ARCH.tar.gz"
          if [ "$ARCH" != armv7 ]; then
            docker cp "$(docker create "$IMAGE"):/usr/local/bin/nodeplug" "out/nodeplug-linux-$ARCH"
          fi
      - if: github.ref_type == 'tag'
        uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: out
