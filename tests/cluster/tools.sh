#!/usr/bin/env bash
# Unpacks what cluster.sh runs into TOOLS_DIR, installing nothing system-wide. Needs Debian 12 and
# micromamba. Debian 12's containerd is too old for CDI, so 1.7 comes from Debian 13 and 2 from Debian 14.
set -euo pipefail
dir=${TOOLS_DIR:-/tmp/nodeplug-tools}
mkdir -p "$dir"

from_conda() { # FOLDER PACKAGE...
  [[ -d $dir/$1/bin ]] || micromamba create -qy -p "$dir/$1" -c conda-forge "${@:2}" >/dev/null
}

from_debian() { # FOLDER SUITE PACKAGE...
  [[ ! -d $dir/$1 ]] || return 0
  local work mirror deb
  work=$(mktemp -d -p "$dir")
  mkdir -p "$work"/{lists/partial,cache}
  # shellcheck disable=SC2016  # apt's own placeholder
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main" >"$work/sources.list"
  local apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  (cd "$work" && "${apt[@]}" download "${@:3}")
  for deb in "$work"/*.deb; do dpkg -x "$deb" "$work/files"; done
  mv "$work/files" "$dir/$1"
  rm -rf "$work"
}

# The Node that the image is built on.
lts=$(sed -n 's/^ARG BASE_IMAGE=node:\([0-9]*\).*/\1/p' "$(dirname "$0")/../../Dockerfile")
from_conda lts "nodejs=$lts" actionlint
from_conda conda kubernetes-{node,server,client}=1.34 kubernetes-helm etcd runc grpcurl
from_debian debian trixie containerd busybox-static promtool
from_debian containerd-2 forky containerd
from_debian cni bookworm containernetworking-plugins
