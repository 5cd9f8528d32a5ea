#!/usr/bin/env bash
# Writes busybox.tar and pause.tar into FOLDER. A static busybox must be on the PATH.
set -euo pipefail
folder=$1

make_image() { # NAME CMD_JSON: a docker-archive holding static busybox
  local d=$folder/$1 a; mkdir -p "$d"/root/{bin,tmp,etc}
  cp "$(command -v busybox)" "$d/root/bin/"
  for a in $(busybox --list); do [[ $a == busybox ]] || ln -s busybox "$d/root/bin/$a"; done
  tar -C "$d/root" -cf "$d/layer.tar" .
  printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=/bin"],"Cmd":%s},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$2" "$(sha256sum <"$d/layer.tar" | cut -d' ' -f1)" >"$d/config.json"
  printf '[{"Config":"config.json","RepoTags":["localhost/%s:local"],"Layers":["layer.tar"]}]' "$1" >"$d/manifest.json"
  tar -C "$d" -cf "$folder/$1.tar" manifest.json config.json layer.tar
}

make_image busybox '["sh"]'
make_image pause '["sh","-c","trap exit TERM INT; while :; do sleep 3600 & wait; done"]'
