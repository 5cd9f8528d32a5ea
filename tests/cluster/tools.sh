#!/usr/bin/env bash
# Unpacks what cluster.sh runs into TOOLS_DIR, installing nothing system-wide. Needs Debian 12 and
# micromamba. containerd comes from Debian 13, because Debian 12's is too old for CDI.
set -euo pipefail
dir=${TOOLS_DIR:-/tmp/nodeplug-tools}
[[ ! -e $dir/ready || ! -x $dir/debian/usr/bin/promtool ]] || exit 0
rm -rf "$dir"/{conda,debian,apt}
mkdir -p "$dir"/apt/{lists/partial,cache,debs}

micromamba create -qy -p "$dir/conda" -c conda-forge \
  kubernetes-{node,server,client}=1.34 kubernetes-helm etcd runc grpcurl >/dev/null

# shellcheck disable=SC2016  # apt's own placeholder
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$dir/apt/sources.list"
apt=(apt-get -qq -o "Dir::Etc::SourceList=$dir/apt/sources.list" -o Dir::Etc::SourceParts=-
  -o "Dir::State::Lists=$dir/apt/lists" -o "Dir::Cache=$dir/apt/cache" -o APT::Sandbox::User="$(id -un)")
"${apt[@]}" update
(cd "$dir/apt/debs" && "${apt[@]}" download containerd busybox-static promtool)
(cd "$dir/apt/debs" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download containernetworking-plugins)
for deb in "$dir"/apt/debs/*.deb; do dpkg -x "$deb" "$dir/debian"; done
touch "$dir/ready"
