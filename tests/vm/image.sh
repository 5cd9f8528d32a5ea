#!/usr/bin/env bash
# image.sh FOLDER ARCHIVE: compiles build/nodeplug, and writes localhost/nodeplug:test as a docker-archive.
# It has the Dockerfile's files and entry point. The Dockerfile itself needs root, and this does not.
set -euo pipefail
folder=$1 archive=$2
sh scripts/image_root.sh executable "$folder/root"
tar -C "$folder/root" --owner=0 --group=0 -cf "$folder/layer.tar" .
cat >"$folder/config.json" <<END
{
  "architecture": "amd64", "os": "linux",
  "config": { "Env": ["PATH=/usr/local/bin"], "Entrypoint": ["/usr/local/bin/nodeplug"] },
  "rootfs": { "type": "layers", "diff_ids": ["sha256:$(sha256sum <"$folder/layer.tar" | cut -d' ' -f1)"] }
}
END
echo '[{"Config":"config.json","RepoTags":["localhost/nodeplug:test"],"Layers":["layer.tar"]}]' >"$folder/manifest.json"
tar -C "$folder" -cf "$archive" manifest.json config.json layer.tar
