#!/usr/bin/env bash
# Makes an image from each TAG=FOLDER... inside the test cluster, and loads it as localhost/nodeplug:TAG.
#
# The checkout, ".", is built by its Dockerfile. There is no network, so the base image is made of a
# Node of this machine, and npm works from its cache. That Node is TEST_NODE, or else the first on the
# PATH. The image has the executable if that Node can carry a program, and nodeplug.cjs if it cannot.
#
# A folder that has lab.cjs is a compiled program, and is built by examples/lab.Dockerfile on that base.
#
# Any other folder is an earlier release that has been compiled. Its image is its executable and that
# one's libraries, as its own Dockerfile would make it.
set -euo pipefail
work=$STATE/image
export BUILDAH_ISOLATION=chroot
buildah() { command buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs "$@"; }

# ROOT PROGRAM DESTINATION: copies a program and its libraries. A Node with a shared libnode finds its
# own libraries in ../lib, so those keep that place beside it.
add_program() {
  local prefix library
  prefix=$(dirname "$2")/../
  install -D "$2" "$1$3"
  for library in $(ldd "$2" | grep -o '/[^ ]*'); do
    install -D "$library" "$1${library/#"$prefix"/$(dirname "$3")/../}"
  done
}

commit() { # ROOT IMAGE CONFIG...
  local container
  container=$(buildah from scratch)
  buildah copy --quiet "$container" "$1" /
  buildah config "${@:3}" "$container"
  buildah commit --quiet --rm "$container" "$2"
}

node=$("${TEST_NODE:-node}" -p process.execPath)

# Fills ROOT with a shell and Node.
add_base() { # ROOT
  local root=$1 applet
  mkdir -p "$root"/{bin,tmp,usr/bin,usr/lib,root/.npm}
  cp "$(command -v busybox)" "$root/bin/"
  for applet in $(busybox --list); do [[ $applet == busybox ]] || ln -s busybox "$root/bin/$applet"; done
  ln -s /bin/busybox "$root/usr/bin/env"
  add_program "$root" "$node" /usr/local/bin/node
}

build_program() { # IMAGE FOLDER
  add_base "$work/program-base"
  commit "$work/program-base" localhost/program-base --env PATH=/usr/local/bin:/usr/bin:/bin
  buildah bud --network host --pull-never --build-arg BASE_IMAGE=localhost/program-base \
    --file examples/lab.Dockerfile --tag "$1" "$2"
}

build_checkout() { # IMAGE
  local root=$work/base npm form=script
  npm=$(dirname "$(dirname "$(readlink -f "$(command -v npm)")")")
  add_base "$root"
  add_program "$root" "$(command -v strip)" /usr/bin/strip
  cp -r "$npm" "$root/usr/lib/npm"
  ln -s /usr/lib/npm/bin/npm-cli.js "$root/usr/bin/npm"
  commit "$root" localhost/base --env PATH=/usr/local/bin:/usr/bin:/bin --env npm_config_offline=true \
    --env "npm_config_registry=$(npm config get registry)" --env npm_config_cache=/root/.npm

  if grep -q NODE_SEA_FUSE_ "$node"; then form=executable; fi
  buildah bud --network host --pull-never --build-arg BASE_IMAGE=localhost/base --build-arg FORM=$form \
    --volume "$(npm config get cache):/root/.npm" --tag "$1" .
}

pack_release() { # IMAGE FOLDER
  local root
  root=$(mktemp -d "$work/release.XXXXXX")
  chmod 755 "$root"
  mkdir -m 1777 "$root/tmp"
  add_program "$root" "$2/build/nodeplug" /usr/local/bin/nodeplug
  commit "$root" "$1" --env PATH=/usr/local/bin --entrypoint '["/usr/local/bin/nodeplug"]'
}

mkdir -p "$work"
for pair in "$@"; do
  image=localhost/nodeplug:${pair%%=*} archive=$work/${pair%%=*}.tar folder=${pair#*=}
  if [[ $folder == . ]]; then
    build_checkout "$image"
  elif [[ -f $folder/lab.cjs ]]; then
    build_program "$image" "$folder"
  else
    pack_release "$image" "$folder"
  fi
  buildah push --quiet "$image" "docker-archive:$archive:$image"
  tests/cluster/node.sh load-image "$archive"
done
rm -rf "$work"
