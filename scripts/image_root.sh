#!/bin/sh
# Compiles nodeplug, and fills FOLDER with all that its image has. The Dockerfile runs it.
#
#   image_root.sh executable FOLDER   nodeplug inside a copy of this Node
#   image_root.sh script FOLDER       this Node, and nodeplug.cjs beside it
#
# Either way the command is /usr/local/bin/nodeplug, and every ELF file is stripped of its symbols.
set -eu
form=$1 root=$2
node=$(node -p process.execPath)
mkdir -p "$root/usr/local/bin"
mkdir -m 1777 "$root/tmp"

# Copies a file to the same path in the image.
add() {
  mkdir -p "$root${1%/*}"
  strip -o "$root$1" "$1"
}

case $form in
  executable)
    # Node is stripped first, since strip does not know how to move a program that is inside it.
    mkdir -p build/stripped
    strip -o build/stripped/node "$node"
    PATH=$PWD/build/stripped:$PATH npm run --silent compile
    cp build/nodeplug "$root/usr/local/bin/"
    ;;
  script)
    home=/usr/local/lib/nodeplug
    npm run --silent compile:script
    mkdir -p "$root$home"
    cp build/nodeplug.cjs build/nodeplug.koffi.node "$root$home/"
    # The image has no /usr/bin/env to find Node with.
    sed -i "1s|.*|#!$node|" "$root$home/nodeplug.cjs"
    ln -s "$home/nodeplug.cjs" "$root/usr/local/bin/nodeplug"
    add "$node"
    # Debian's Node keeps some of its own modules in files, and does not start without them.
    defines=$(node -p 'process.config.target_defaults.defines.join("\n")')
    for module in $(echo "$defines" | sed -n 's/^NODE_SHARED_BUILTIN_.*_PATH=//p'); do
      install -D -m 644 "$module" "$root$module"
    done
    ;;
  *)
    echo "FORM must be executable or script, not \"$form\"" >&2
    exit 2
    ;;
esac

for library in $(LD_TRACE_LOADED_OBJECTS=1 "$node" | grep -o '/[^ ]*'); do
  add "$library"
done
