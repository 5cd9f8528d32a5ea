#!/usr/bin/env bash
# Runs the daemon on a real kernel with USB and an IOMMU, in virtual machines that are stopped after.
# Arguments pick the parts: kinds, or for follow a version of cgroups and a driver, such as 2-systemd.
set -euo pipefail
cd "$(dirname "$0")/../.."
cannot() { echo "NOT TESTED: the VM tests need $1, on Debian 12" >&2; exit 1; }
for tool in qemu-system-x86_64 apt-get perl gcc make xz micromamba crun dbus-daemon systemctl; do
  command -v $tool >/dev/null || cannot $tool
done
[[ -e /usr/include/libusb-1.0/libusb.h ]] || cannot libusb-1.0-0-dev
(($# > 0)) || set -- kinds 2-systemd 2-cgroupfs 1-systemd

export VM=${VM:-/tmp/nodeplug-vm} TOOLS_DIR=${TOOLS_DIR:-/tmp/nodeplug-tools}
modules=$VM/initrd/modules
[[ -e $modules/mtty.ko && -e $modules/overlay.ko ]] || tests/vm/vm.sh "$VM" prepare
bash tests/cluster/tools.sh
npm run --silent compile
rm -rf "$VM/share"
node_modules/.bin/esbuild tests/vm/agent.ts --bundle --platform=node --log-level=warning \
  --external:@grpc/proto-loader --outfile="$VM/share/agent.cjs"
gcc -o "$VM/share/serial_of" tests/vm/serial_of.c -lusb-1.0
PATH=$TOOLS_DIR/debian/usr/bin:$PATH bash tests/cluster/base_images.sh "$VM/share/img"
printf 'ROOT=%q\nTOOLS=%q\n' "$PWD" "$TOOLS_DIR" >"$VM/share/node.env"

trap 'tests/vm/vm.sh "$VM" stop' EXIT
for part; do
  rm -f "$VM"/share/*.log
  if [[ $part == kinds ]]; then
    GPUS=1 tests/vm/vm.sh "$VM" start
    node --import tsx --test --test-reporter=spec tests/vm/vm_test.ts
  else
    tests/vm/vm.sh "$VM" start bare
    CGROUPS=$part node --import tsx --test --test-reporter=spec tests/vm/follow_test.ts
  fi
  tests/vm/vm.sh "$VM" stop
done
