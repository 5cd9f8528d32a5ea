# Drafts a release for a version tag, with every artifact attached. It publishes to no registry.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  # For a tag, this also uploads the image and the executable that it has checked on each architecture.
  checks:
    uses: ./.github/workflows/checks.yaml

  release:
    needs: checks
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
          chmod +x out/nodeplug-linux-*
          test "$(out/nodeplug-linux-amd64 --version)" = "${GITHUB_REF_NAME#v}"
          npm ci
          npm run compile:script
          cp build/nodeplug.cjs out
          helm package deploy/chart --destination out
          mv out/nodeplug-[0-9]*.tgz out/nodeplug-chart.tgz
          npm pack --pack-destination out
          cp deploy/nodeplug.yaml deploy/nodeplug.service out
          (cd out && sha256sum -- * > ../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --draft --notes-file CHANGELOG.md out/* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
