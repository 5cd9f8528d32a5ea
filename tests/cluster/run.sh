#!/usr/bin/env bash
# Runs the tests against a real kubelet, in clusters that are made for them and taken down after.
# Arguments go to node --test in place of the files. After --run they are a program for Node.
# RUNTIME     containerd-2 (the default), containerd-1.7 or cri-o
# TEST_NODE   the Node that nodeplug runs on. By default it is conda-forge's build of the image's version
set -euo pipefail
cd "$(dirname "$0")/../.."
cannot() { echo "NOT TESTED: the cluster tests need $1" >&2; exit 1; }
[[ $EUID == 0 ]] || cannot root
[[ $(stat -fc %T /sys/fs/cgroup) == tmpfs ]] || cannot "cgroup v1"
[[ -c /dev/fuse ]] || cannot /dev/fuse
for tool in micromamba ip ss buildah openssl curl strip; do
  PATH=$PATH:/usr/sbin command -v $tool >/dev/null || cannot $tool
done

bash tests/cluster/tools.sh
# Builds an earlier release from its commit, once, and prints its folder.
release() {
  local folder=${TOOLS_DIR:-/tmp/nodeplug-tools}/release-$1
  if [[ ! -x $folder/build/nodeplug ]]; then
    git cat-file -e "$1" 2>/dev/null || cannot "the whole git history"
    rm -rf "$folder" && mkdir -p "$folder"
    git archive "$1" | tar -x -C "$folder"
    (cd "$folder" && npm run --silent compile) >&2
  fi
  echo "$folder"
}
# The pods of each release must carry on under this build.
shopt -s inherit_errexit
RELEASE=$(release 515257f) # 0.1.0
RELEASE_0_2=$(release 0df136e)
export RELEASE RELEASE_0_2

tested=${TEST_NODE:-${TOOLS_DIR:-/tmp/nodeplug-tools}/lts/bin/node}
PATH=$(dirname "$tested"):$PATH
# conda-forge's Node has a shared libnode, so it cannot carry a program. It runs the same code as a script.
if grep -q NODE_SEA_FUSE_ "$tested"; then
  npm run --silent compile
else
  npm run --silent compile:script
  export NODEPLUG=$PWD/build/nodeplug.cjs
fi
echo "Testing on Node $(node --version)"

# Runs Node in a cluster that is made for it, and is taken down after.
in_cluster() ( # ARGUMENT...
  export STATE=/tmp/nodeplug-cluster-$BASHPID
  trap 'tests/cluster/cluster.sh down' EXIT
  tests/cluster/cluster.sh up
  tests/cluster/cluster.sh exec node --import tsx "$@"
)
testing=(--test --test-concurrency=1 --test-reporter=spec)

if [[ ${1:-} == --run ]]; then
  in_cluster "${@:2}"
elif (($# > 0)); then
  in_cluster "${testing[@]}" "$@"
else
  # The tests mostly wait, so two clusters take half the time. Only one of them has to build the image.
  mapfile -t with_chart < <(grep -lE '(install|needImage)\(' tests/cluster/*_test.ts)
  mapfile -t others < <(grep -LE '(install|needImage)\(' tests/cluster/*_test.ts)
  log=$(mktemp)
  in_cluster "${testing[@]}" "${others[@]}" >"$log" 2>&1 &
  second=$!
  in_cluster "${testing[@]}" "${with_chart[@]}" &
  status=0
  wait $! || status=1
  wait $second || status=1
  cat "$log"
  rm "$log"
  exit $status
fi
