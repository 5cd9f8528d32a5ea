#!/usr/bin/env bash
# Runs the daemon on a real kernel with USB and an IOMMU, in a virtual machine that is stopped after.
set -euo pipefail
cd "$(dirname "$0")/../.."
for tool in qemu-system-x86_64 apt-get perl gcc make xz; do
  command -v $tool >/dev/null || { echo "NOT TESTED: the VM tests need $tool, on Debian 12" >&2; exit 1; }
done

export VM=${VM:-/tmp/nodeplug-vm}
modules=$VM/initrd/modules
[[ -e $modules/mtty.ko && -e $modules/virtio_gpu.ko ]] || tests/vm/vm.sh "$VM" prepare
npm run --silent compile
node_modules/.bin/esbuild tests/vm/agent.ts --bundle --platform=node --log-level=warning \
  --external:@grpc/proto-loader --outfile="$VM/share/agent.cjs"
GPUS=1 tests/vm/vm.sh "$VM" start
trap 'tests/vm/vm.sh "$VM" stop' EXIT
node --import tsx --test --test-reporter=spec tests/vm/vm_test.ts
