#!/bin/sh
# Makes the guest a Kubernetes node: systemd, containerd, a kubelet with no API server, and nodeplug's
# own unit, which is not started. It runs in the guest, where /host is the host's root.
#   node.sh boot 1|2 [FOLDER]      start systemd on that version of cgroups, with FOLDER laid over /usr
#   node.sh udev                   start systemd-udevd, which that folder must have
#   node.sh join                   have the kubelet use /share/kubeconfig, and give pods a network
#   node.sh run COMMAND...         run a command on the node
#   node.sh kubelet DRIVER         start containerd and the kubelet with cgroupfs or systemd
# A new container runs under the runtime that /etc/runtime names: runc, crun-old or crun-new.
# /share/node.env sets ROOT, the checkout, and TOOLS, where tests/cluster/tools.sh put its programs.
set -eu
. /share/node.env
self=/host$ROOT/tests/vm/node.sh units=/etc/systemd/system
kubelet="$TOOLS/conda/bin/kubelet --config /etc/kubelet.yaml --hostname-override node --node-ip 192.0.2.1"

unit() { # NAME LINE...
  name=$1; shift
  mkdir -p "$(dirname "$units/$name")"
  printf '%s\n' '[Unit]' DefaultDependencies=no "$@" >"$units/$name"
}

service() { # NAME COMMAND
  unit "$1.service" '[Service]' "ExecStart=$2" Delegate=yes KillMode=process "Environment=PATH=$PATH" \
    "StandardOutput=append:/share/$1.log" StandardError=inherit
}

case $1 in
  boot)
    ip link set lo up; ip addr add 192.0.2.1/32 dev lo
    /usr/bin/unshare -pfm --propagation private sh "$self" _root "$2" "${3:-}" >/share/systemd.log 2>&1 &
    until sh "$self" run test -e /run/systemd/private 2>/dev/null; do sleep 1; done ;;
  run)
    shift
    exec /usr/bin/nsenter -t "$(cat /tmp/node.pid)" -m -p -r -w /usr/bin/env \
      "PATH=$TOOLS/conda/bin:$TOOLS/debian/usr/bin:/usr/sbin:/usr/bin" "$@" ;;
  kubelet) exec sh "$self" run /bin/sh "$self" _kubelet "$2" ;;
  udev) exec sh "$self" run /bin/sh "$self" _udev ;;
  join) # QEMU answers only its own subnet, so the pods get a part of that, and the node answers ARP for them.
    insmod /modules/veth.ko
    nic=$(ls /sys/bus/pci/devices/0000:00:14.0/net)
    ip link set "$nic" up; ip addr add 10.0.2.15/24 dev "$nic"
    echo 1 >"/proc/sys/net/ipv4/conf/$nic/proxy_arp"
    exec sh "$self" run /bin/sh "$self" _join ;;

  _root) # runc cannot pivot away from an initramfs, so the node gets a root of its own.
    read -r pid _ </proc/self/stat; echo "$pid" >/tmp/node.pid
    mkdir /node; mount -t tmpfs -o mode=755 tmpfs /node; cd /node
    mkdir -p usr host share proc sys dev run tmp etc var/lib/kubelet var/log "./$(dirname "$TOOLS")"
    mount --bind /host/usr usr; mount --bind /host host; mount --bind /share share
    [ -z "$3" ] || mount -t overlay -o "lowerdir=/host$3:/host/usr" overlay usr
    for name in bin sbin lib lib64; do ln -s usr/$name $name; done
    ln -s ../run var/run; ln -s /host/etc/alternatives etc/
    ln -s "/host$TOOLS" "./$TOOLS" # runc names its libraries by their path on the host.
    mount -t proc proc proc; mount -t sysfs sysfs sys; mount -t devtmpfs dev dev
    mount -t bpf -o mode=700 bpf sys/fs/bpf
    if [ "$2" = 2 ]; then mount -t cgroup2 cgroup2 sys/fs/cgroup; else
      mount -t tmpfs tmpfs sys/fs/cgroup; mkdir sys/fs/cgroup/systemd
      mount -t cgroup -o none,name=systemd cgroup sys/fs/cgroup/systemd
    fi
    mount -t tmpfs tmpfs usr/local; mkdir usr/local/bin
    mount --move . /
    exec chroot . /bin/sh "$self" _init ;;
  _init)
    export PATH=$TOOLS/conda/bin:$TOOLS/debian/usr/bin:/usr/sbin:/usr/bin
    mount --make-rshared /
    printf '%s\n' root:x:0:0::/:/bin/sh messagebus:x:1:1::/:/bin/false >/etc/passwd
    printf '%s\n' root:x:0: messagebus:x:1: >/etc/group
    echo '127.0.0.1 localhost' >/etc/hosts; : >/etc/resolv.conf
    tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
    for name in sysinit basic shutdown; do unit $name.target; done
    unit node.target Wants=dbus.socket Wants=dbus.service
    unit dbus.socket '[Socket]' ListenStream=/run/dbus/system_bus_socket
    unit dbus.service '[Service]' Type=notify \
      'ExecStart=/usr/bin/dbus-daemon --system --address=systemd: --nofork --nopidfile --systemd-activation'
    service containerd "$TOOLS/debian/usr/bin/containerd --config /etc/containerd.toml"
    service kubelet "$kubelet"
    mkdir -p /etc/nodeplug /etc/pods $units/nodeplug.service.d
    ln -s "/host$ROOT/build/nodeplug" /usr/local/bin/
    cp "/host$ROOT/deploy/nodeplug.service" $units/
    cp "/host$ROOT/deploy/follow.conf" $units/nodeplug.service.d/
    # The guest has no journal, and is slow.
    printf '%s\n' '[Service]' StandardOutput=append:/share/nodeplug.log TimeoutStartSec=200 \
      >$units/nodeplug.service.d/guest.conf
    # A static pod has no runtime class, and a containerd that restarts with another may end a sandbox.
    # Debian 12's crun is older than the version of the OCI spec that containerd writes.
    cat >/usr/local/bin/runc <<'END'
#!/bin/sh
. /share/node.env
bundle=/etc libraries=$TOOLS/crun/usr/lib/x86_64-linux-gnu
for word; do case $word in */log.json) bundle=${word%/log.json} ;; esac; done
[ -e "$bundle/chosen" ] || cp /etc/runtime "$bundle/chosen"
read -r runtime <"$bundle/chosen"
case $runtime in
  runc) exec runc "$@" ;;
  crun-old)
    case " $* " in *" create "*) sed -i 's/"ociVersion":"[^"]*"/"ociVersion":"1.0.2"/' "$bundle/config.json" ;; esac
    exec crun "$@" ;;
  crun-new) exec "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$TOOLS/crun/usr/bin/crun" "$@" ;;
esac
END
    chmod +x /usr/local/bin/runc; echo runc >/etc/runtime
    exec env container=test SYSTEMD_GENERATOR_PATH=/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none \
      SYSTEMD_UNIT_PATH=/run/systemd/system.control:/run/systemd/transient:$units:/run/systemd/system \
      /lib/systemd/systemd --unit=node.target ;;
  _udev)
    # udev's rules give device files to these groups. Debian fixes the number of each but input.
    printf '%s\n' tty:x:5: disk:x:6: dialout:x:20: audio:x:29: plugdev:x:46: input:x:101: >>/etc/group
    # A bus node, which libusb opens, can be written only by root unless the host has a rule such as this.
    mkdir -p /etc/udev/rules.d
    echo 'SUBSYSTEM=="usb", ATTR{idVendor}=="1cf1", GROUP="plugdev"' >/etc/udev/rules.d/70-sticks.rules
    service udevd /lib/systemd/systemd-udevd
    systemctl start udevd
    until udevadm control --ping 2>/dev/null; do sleep 1; done
    udevadm trigger --action=add --settle --parent-match=/sys/bus/pci/devices/0000:00:04.0 # USB bus 1
    udevadm trigger --action=add --settle --subsystem-match=input ;;
  _join)
    service kubelet "$kubelet --kubeconfig /share/kubeconfig"
    systemctl daemon-reload
    mkdir -p /etc/cni/net.d /opt/cni; ln -s "$TOOLS/cni/usr/lib/cni" /opt/cni/bin
    echo '{ "cniVersion": "0.3.1", "name": "pods", "plugins": [{ "type": "ptp",
      "ipam": { "type": "host-local", "subnet": "10.0.2.128/25", "routes": [{ "dst": "0.0.0.0/0" }] } }] }' \
      >/etc/cni/net.d/pods.conflist ;;
  _kubelet)
    cat >/etc/containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:local"
  disable_apparmor = true
  enable_cdi = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = { BinaryName = "/usr/local/bin/runc", SystemdCgroup = $([ "$2" = systemd ] && echo true || echo false) }
END
    systemctl start containerd
    until ctr version >/dev/null 2>&1; do sleep 1; done
    cat >/etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: $2
staticPodPath: /etc/pods
enableServer: false
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
failCgroupV1: false
makeIPTablesUtilChains: false
evictionHard: {memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
END
    for image in /share/img/*.tar; do ctr -n k8s.io images import "$image" >/dev/null; done
    systemctl start kubelet ;;
esac
