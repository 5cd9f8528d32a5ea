#!/usr/bin/env bash
# Prints deploy/nodeplug.yaml, the chart with its default values. It needs helm.
set -euo pipefail
echo "# Generated from deploy/chart by scripts/manifest.sh. Set the image and the config, then apply it."
helm template nodeplug deploy/chart --namespace kube-system --kube-version 1.34.0 --no-hooks
