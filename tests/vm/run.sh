#!/usr/bin/env bash
# Runs the daemon on a real kernel with USB and an IOMMU, in virtual machines that are stopped after.
# Arguments pick the parts. One is "kinds", and one is "udev". Each part for follow is four words, as in
# 2-systemd-chart-new:
#   1 or 2               the version of cgroups
#   systemd or cgroupfs  the cgroup driver
#   chart or unit        whether nodeplug is the chart's pod or the host's service
#   old or new           Debian 12's crun, or one that gives systemd a pinned program
set -euo pipefail
cd "$(dirname "$0")/../.."
cannot() { echo "NOT TESTED: the VM tests need $1, on Debian 12" >&2; exit 1; }
for tool in qemu-system-x86_64 apt-get perl gcc strip make xz micromamba crun dbus-daemon systemctl \
  openssl /usr/bin/python3; do
  command -v $tool >/dev/null || cannot $tool
done
[[ -e /usr/include/libusb-1.0/libusb.h ]] || cannot libusb-1.0-0-dev
(($# > 0)) || set -- kinds udev 2-systemd-{chart-new,unit-new,unit-old} 2-cgroupfs-chart-old 1-systemd-unit-old

export VM=${VM:-/tmp/nodeplug-vm} TOOLS_DIR=${TOOLS_DIR:-/tmp/nodeplug-tools}
modules=$VM/initrd/modules
[[ -e $modules/mtty.ko && -e $modules/spare ]] || tests/vm/vm.sh "$VM" prepare
source tests/cluster/tools.sh
# conda-forge's crun cannot talk to systemd. Debian 14's needs that release's libraries.
from_debian crun forky crun libblake3-0 libc6 libcap2 libjson-c5 libseccomp2 libsystemd0
[[ " $* " != *" udev "* ]] || source tests/vm/programs.sh

rm -rf "$VM/share" "$VM/image"
PATH=$TOOLS_DIR/debian/usr/bin:$PATH bash tests/cluster/base_images.sh "$VM/share/img"
bash tests/vm/image.sh "$VM/image" "$VM/share/nodeplug.tar"
node_modules/.bin/esbuild tests/vm/agent.ts --bundle --platform=node --log-level=warning \
  --external:@grpc/proto-loader --outfile="$VM/share/agent.cjs"
gcc -o "$VM/share/serial_of" tests/vm/serial_of.c -lusb-1.0
printf 'ROOT=%q\nTOOLS=%q\n' "$PWD" "$TOOLS_DIR" >"$VM/share/node.env"

trap 'tests/vm/vm.sh "$VM" stop; tests/vm/control_plane.sh stop' EXIT
for part; do
  rm -f "$VM"/share/*.log
  if [[ $part == kinds ]]; then
    GPUS=1 tests/vm/vm.sh "$VM" start
    node --import tsx --test --test-reporter=spec tests/vm/vm_test.ts
  elif [[ $part == udev ]]; then
    port=$(tests/vm/control_plane.sh start)
    API_PORT=$port tests/vm/vm.sh "$VM" start bare
    node --import tsx --test --test-reporter=spec tests/vm/udev_test.ts
    tests/vm/control_plane.sh stop
  else
    tests/vm/vm.sh "$VM" start bare
    PART=$part node --import tsx --test --test-reporter=spec tests/vm/follow_test.ts
  fi
  tests/vm/vm.sh "$VM" stop
done
