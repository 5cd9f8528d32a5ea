# Drafts a release for a version tag, with every artifact attached. It publishes to no registry.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  checks:
    uses: ./.github/workflows/checks.yaml

  build:
    needs: checks
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
      - name: Build the image, and take the executable from it
        run: |
          version=${GITHUB_REF_NAME#v}
          image=localhost/nodeplug:$version
          docker build --tag "$image" .
          test "$(docker run --rm "$image" --version)" = "$version"
          mkdir out
          docker save "$image" | gzip > "out/nodeplug-image-$ARCH.tar.gz"
          docker cp "$(docker create "$image"):/usr/local/bin/nodeplug" "out/nodeplug-linux-$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: out

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 26
      - uses: actions/download-artifact@v5
        with:
          path: out
          merge-multiple: true
      - run: |
          npm ci
          helm package deploy/chart --destination out
          mv out/nodeplug-[0-9]*.tgz out/nodeplug-chart.tgz
          npm pack --pack-destination out
          cp deploy/nodeplug.yaml deploy/nodeplug.service out
          (cd out && sha256sum -- * > ../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --draft --notes-file CHANGELOG.md out/* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
