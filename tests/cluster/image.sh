#!/usr/bin/env bash
# Builds the Dockerfile in each folder of TAG=FOLDER... inside the test cluster, and loads it as
# localhost/nodeplug:TAG. There is no network, so the base image is made of this machine's Node, and
# npm works from its cache.
set -euo pipefail
work=$STATE/image root=$STATE/image/base
node=$(node -p process.execPath) npm=$(dirname "$(dirname "$(readlink -f "$(command -v npm)")")")
mkdir -p "$root"/{bin,tmp,usr/bin,usr/lib,root/.npm}
cp "$(command -v busybox)" "$root/bin/"
for applet in $(busybox --list); do [[ $applet == busybox ]] || ln -s busybox "$root/bin/$applet"; done
ln -s /bin/busybox "$root/usr/bin/env"
cp "$node" "$root/usr/bin/node"
cp -r "$npm" "$root/usr/lib/npm"
ln -s /usr/lib/npm/bin/npm-cli.js "$root/usr/bin/npm"
ldd "$node" | grep -o '/[^ ]*' | xargs cp --parents -Lt "$root"

export BUILDAH_ISOLATION=chroot
buildah() { command buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs "$@"; }
base=$(buildah from scratch)
buildah copy --quiet "$base" "$root" /
buildah config --env PATH=/bin:/usr/bin --env npm_config_offline=true \
  --env "npm_config_registry=$(npm config get registry)" --env npm_config_cache=/root/.npm "$base"
buildah commit --quiet --rm "$base" localhost/base
for pair in "$@"; do
  image=localhost/nodeplug:${pair%%=*} archive=$work/${pair%%=*}.tar
  buildah bud --network host --pull-never --build-arg BASE_IMAGE=localhost/base \
    --volume "$(npm config get cache):/root/.npm" --tag "$image" "${pair#*=}"
  buildah push --quiet "$image" "docker-archive:$archive:$image"
  ctr -n k8s.io images import "$archive"
done
rm -rf "$work"
