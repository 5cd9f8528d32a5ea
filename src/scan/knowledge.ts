// The table by which `scan` recognises hardware, and decides whether it is safe to offer. Whatever
// the host may rely on is commented out, with the reason. rule.ts says what each key of a row
// means.

import type { Rule } from "./rule.ts";

const SHARES = 100;
const NETWORK = "the host may be using it for a network";
const MODEM = "the host may be using it for a network, and a pod could send messages";
const CONSOLE = "the kernel writes its console there";
const DISK = "it may hold the host's system or data";
const SECRETS = "it may guard the host's secrets";
const INPUT = "a pod could read what is typed, or take it from the host";
const BUS = "the host's power, sensors or displays may depend on it";
const FABRIC = "the host may be using its network, and a pod would reach that past any policy";
const OWN = "they are the host's own";
const POWER = "the host may be watching it to shut down in time, and a pod could cut the power";
const UNKNOWN = "it is not known to be safe";
const UPS_NAMES = "ups ups[^a-z]* *[^a-z]ups *[^a-z]ups[^a-z]* *uninterruptible*";
const TIMER = "/dev/snd/timer";
/** The product IDs of Intel's Myriad X and Myriad 2 before they boot, and of either afterwards. */
const MYRIAD = ["2485", "2150", "f63b", "f63c", "f63d"];

/**
 * What the entries for hubs are called. A scan's JSON has no other sign that a device is a hub, and
 * `kubectl nodeplug scan` reads the scans of other releases too, so these words must not change.
 */
export const ABOUT_HUBS = { root: "USB root hubs", other: "USB hubs" };

/**
 * All that scan knows of hardware. In each part the first row that matches applies, so a danger
 * comes before what the same device also looks like. Only a row with neither `risk` nor `listed` is
 * offered.
 *
 * A row has `udev` if its programs look for the device and do not just open it. serialport,
 * libinput and libcamera read udev's data, pyserial lists the kernel's names, and Intel's GPU
 * libraries read /dev/dri/by-path. The programs of libusb, ALSA and the other GPUs find theirs
 * without it.
 */
// deno-fmt-ignore
export const KNOWLEDGE = {
  /** A USB device, with all its device files. */
  usb: [
    { about: ABOUT_HUBS.root, when: { is: "root-hub" }, listed: "they are parts of controllers" },
    { about: ABOUT_HUBS.other, when: { is: "hub" },
      listed: "what is behind them has entries of its own" },
    { name: "console", about: "The host's console", when: { is: "console" }, risk: CONSOLE,
      nodes: ["tty"], udev: true },
    { name: "bmc", about: "A link to the BMC",
      when: [{ id: "046b:*" }, { label: "*idrac* *xclarity*" }],
      risk: "it leads to the controller that manages the host" },
    // It comes back with the second IDs once its firmware is loaded.
    { name: "coral-usb", about: "Coral Edge TPU", when: { id: "1a6e:089a 18d1:9302" },
      usb: [{ vendor: "1a6e", product: "089a" }, { vendor: "18d1", product: "9302" }] },
    // Each program uploads its firmware. The device then comes back with another product ID and
    // another serial, often on the USB 3 half of its socket, and goes back when the program ends.
    { name: "oak-myriad", when: { id: MYRIAD.map((product) => `03e7:${product}`).join(" ") },
      about: "OAK camera or Myriad stick (it replugs itself as a program boots it, so add follow: true)",
      usb: [{ vendor: "03e7", product: MYRIAD }], byPort: true, nodes: ["bus"] },
    // RTL-SDR, HackRF, Airspy and bladeRF. Their libraries detach the kernel's driver, and its
    // device files then go. So they get only "bus", which is the device's file in /dev/bus/usb.
    { name: "sdr", about: "Software-defined radio", nodes: ["bus"],
      when: { id: "0bda:283[28] 1d50:6089 1d50:604b 1d50:60a1 03eb:800c 2cf0:5246 2cf0:5250" } },
    { name: "ups", about: "UPS", when: { label: UPS_NAMES, kind: "tty" }, nodes: ["tty"],
      udev: true, risk: POWER },
    // APC, CyberPower, Eaton, Tripp Lite and a common Cypress bridge. NUT detaches the HID driver.
    { name: "ups", about: "UPS", nodes: ["bus"],
      when: [
        { id: "051d:* 0764:* 0463:* 0665:5161" },
        { id: "09ae:*", class: "03/00/*" },
        { label: UPS_NAMES, class: "03/00/*" },
      ],
      risk: POWER },
    { name: "bluetooth", about: "Bluetooth adapter",
      when: [{ driver: "btusb ath3k bcm203x" }, { class: "e0/01/01" }, { label: "*bluetooth?radio*" }],
      risk: "the host may be using it, and Bluetooth sockets work only on the host's network" },
    // Quectel, SIMCom, Sierra, Telit and Fibocom. Some have an adb interface, and most have ttys.
    { name: "modem", about: "Modem", udev: true, risk: MODEM,
      when: [
        { driver: "option* qcserial qcaux sierra* qmi_wwan cdc_mbim cdc_wdm huawei_cdc_ncm hso" },
        { id: "2c7c:* 1e0e:* 1199:* 1bc7:* 2cb7:*" },
        { class: "02/0e/*" },
        { label: "*modem*" },
      ] },
    { name: "network", about: "Network adapter", risk: NETWORK,
      when: [{ is: "network" }, { class: "02/06/* 02/0[cd]/* 02/02/ff e0/01/03 ef/04/*" }] },
    { name: "card-reader", about: "Memory card reader", risk: DISK,
      when: [{ driver: "rtsx_usb* ums-realtek" }, { label: "*card?reader* *crw*", class: "08/* ff/*" }] },
    { name: "disk", about: "USB disk", when: [{ class: "08/*" }, { kind: "block" }], risk: DISK },
    // Validity, Goodix, EgisTec, Upek, AuthenTec, Synaptics and Elan. Some look like serial ports.
    { name: "fingerprint", about: "Fingerprint reader", risk: "the host may be using it for logins",
      when: [
        { id: "138a:* 27c6:* 1c7a:* 147e:* 08ff:* 06cb:00* 04f3:0c*", class: "ff/* 02/* 0a/*" },
        { label: "*finger?print* *fingerprint*" },
      ] },
    { name: "smart-card", about: "Smart card reader or token", when: { class: "0b/*" }, risk: SECRETS },
    { name: "security-key", about: "Security key", risk: SECRETS,
      when: [{ id: "1050:*" }, { label: "*fido* *u2f* *security?key* *nitrokey* *hsm*" }] },
    { name: "input", about: "Keyboard or mouse", when: { class: "03/01/*" }, udev: true, risk: INPUT },
    // The interface is adb's or fastboot's. A phone's IDs differ between the two, and both need
    // only its file in /dev/bus/usb.
    { name: "android-phone", about: "Android device", when: { class: "ff/42/01 ff/42/03" },
      usb: [{ interface: "ff/42/01" }, { interface: "ff/42/03" }], nodes: ["bus"] },
    { name: "tuner", about: "TV tuner", when: { kind: "dvb" }, nodes: ["dvb"] },
    { name: "camera-sound", about: "Camera with sound", when: { node: "video*", kind: "sound" },
      nodes: ["video", "media", "sound"], with: [TIMER], udev: true },
    { name: "camera", about: "Camera", when: { node: "video*" }, nodes: ["video", "media"], udev: true },
    { name: "sound", about: "Sound card", when: { node: "snd/controlC*" }, nodes: ["sound"],
      with: [TIMER], place: "card0" },
    { name: "bridge", about: "Bridge to I2C, SPI or GPIO", risk: BUS,
      when: [{ driver: "usbio* ljca* dln2 i2c-*" }, { kind: "i2c-dev spidev v4l-subdev" }] },
    { name: "hid", about: "HID device", when: { class: "03/*" }, udev: true,
      risk: "it may be an input device or a security key" },
    { name: "clock", about: "Time source", when: { node: "pps*" }, nodes: ["tty"], udev: true,
      risk: "the host may keep its time by it" },
    { name: "serial", about: "Serial port", when: { kind: "tty" }, nodes: ["tty"], udev: true },
    { name: "printer", about: "Printer", when: { class: "07/*" }, risk: "the host may print to it" },
    { name: "usb", about: "USB device", when: {}, risk: UNKNOWN, unknown: true },
  ],

  /** An IOMMU group that is ready for VFIO. The class is that of its first function. */
  vfio: [
    { name: "vfio-noiommu", about: "VFIO device", when: { is: "no-iommu" },
      keys: { allowNoIommu: true }, risk: "no IOMMU confines it, so a pod could read all memory" },
    { name: "vfio-storage", about: "Disk controller on VFIO", when: { group: "01* 0c04*" }, risk: DISK },
    { name: "vfio-gpu", about: "GPU on VFIO", when: { class: "03*" } },
    { name: "vfio-network", about: "Network adapter on VFIO", when: { class: "02*" } },
    { name: "vfio-accelerator", about: "Accelerator on VFIO", when: { class: "12* 0b40*" } },
    { name: "vfio", about: "VFIO device", when: {} },
  ],

  mdev: [{ name: "mdev", about: "Mediated device", when: {} }],

  /** Any other device file. The IDs, class and driver are those of the hardware behind it. */
  node: [
    { about: "Second names of device files", when: { is: "alias" }, listed: "each is listed by its first" },
    // Each opening of these gets an instance of its own.
    { name: "fuse", about: "File systems in user space", when: { node: "fuse" }, count: SHARES },
    { name: "kvm", about: "Hardware virtualization", when: { node: "kvm" }, count: SHARES },
    { name: "tun", about: "TUN and TAP interfaces", when: { node: "net/tun" }, count: SHARES },
    { name: "vhost-net", about: "Fast networking for virtual machines", when: { node: "vhost-net" },
      count: SHARES },
    { name: "vhost-vsock", about: "Sockets to virtual machines", when: { node: "vhost-vsock" },
      count: SHARES },

    // Xilinx and Altera. Some of their drivers make a render node.
    { name: "fpga", about: "FPGA", when: [{ node: "xdma* xclmgmt* dfl-*" }, { id: "10ee:* 1172:*" }],
      risk: "a pod could program it to reach the host's memory" },
    { name: "gpu-partition", about: "Partition of an AMD GPU", nodes: ["renderD*"], with: ["/dev/kfd"],
      when: { node: "dri/renderD*", driver: "amdgpu_xcp*", is: "computing" }, count: SHARES },
    { about: "Spare render nodes for partitions of AMD GPUs", when: { node: "dri/*", driver: "amdgpu_xcp*" },
      listed: "only a render node that /sys/class/kfd shows is of use; scan again after splitting a GPU" },
    { about: "Virtual GPUs", when: { node: "dri/renderD*", driver: "vgem vkms evdi*" },
      listed: "no hardware is behind them" },
    { name: "gpu", about: "GPU's render node", when: { node: "dri/renderD*", driver: "nvidia" },
      nodes: ["renderD*"], count: SHARES,
      risk: "on NVIDIA's driver it works only beside /dev/nvidia* and the driver's libraries" },
    { name: "gpu", about: "GPU's render node", when: { node: "dri/renderD*", driver: "amdgpu" },
      nodes: ["renderD*"], with: ["/dev/kfd"], count: SHARES },
    { name: "gpu", about: "GPU's render node", when: { node: "dri/renderD*", driver: "i915 xe" },
      nodes: ["renderD*"], count: SHARES, udev: true },
    { name: "gpu", about: "GPU's render node", when: { node: "dri/renderD*" }, nodes: ["renderD*"],
      count: SHARES },
    { name: "display", about: "Display controller", when: { node: "dri/card*" }, nodes: ["card*"],
      risk: "the host may be showing its console or desktop on it" },
    { name: "nvidia", about: "GPU on NVIDIA's driver", when: { node: "nvidia[0-9]*" }, byPath: true,
      with: ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"],
      risk: "NVIDIA's own plugin may hand it out, and a pod also needs the driver's libraries" },
    { name: "npu", about: "NPU", when: { node: "accel/accel*", driver: "intel_vpu amdxdna rocket" },
      count: SHARES },
    { name: "npu", about: "Compute accelerator", when: { node: "accel/accel* hailo[0-9]*" } },
    // It needs other libraries and models than a Hailo-8, so the two must never be one pool.
    { name: "npu-h1x", about: "Hailo-10 accelerator", when: { node: "h1x-[0-9]*" } },
    { name: "coral", about: "Coral Edge TPU", when: { node: "apex_*" } },
    { name: "codec", about: "Video codec", with: ["/dev/dma_heap"], count: SHARES,
      when: { node: "video* media*",
        driver: "bcm2835-codec rpivid rpi-hevc-dec hantro-vpu rkvdec* cedrus qcom-venus* s5p-mfc" } },
    { name: "tuner", about: "TV tuner", when: { node: "dvb/*" }, together: true },
    { name: "video", about: "On-board camera, capture card or image processor", with: ["/dev/dma_heap"],
      when: { node: "video* media* v4l-subdev* vbi*" }, udev: true,
      risk: "the host may be using it, and it may be only one stage of a camera" },
    { name: "sound", about: "Sound card", when: { node: "snd/*C[0-9]*" }, with: [TIMER],
      place: "card0", together: true, risk: "the host may be playing or recording through it" },
    { name: "rdma-infiniband", about: "InfiniBand adapter", with: ["/dev/infiniband/rdma_cm"],
      when: { node: "infiniband/uverbs*", class: "0207* 0c06*" }, count: SHARES, risk: FABRIC },
    { name: "rdma", about: "RDMA adapter", with: ["/dev/infiniband/rdma_cm"],
      when: { node: "infiniband/uverbs*" }, count: SHARES, risk: FABRIC },

    { about: "Serial ports with no UART behind them", when: { is: "phantom" },
      listed: "the kernel only keeps their names free" },
    { about: "Terminals", listed: OWN,
      when: { node: "tty tty[0-9]* tty[a-ep-z][0-9a-f] pty* ttyprintk console ptmx hvc* vport* " +
        "vcs vcs[0-9au]*" } },
    { name: "console", about: "The host's console", when: { is: "console" }, risk: CONSOLE,
      place: "serial", udev: true },
    { name: "uart", about: "Serial port", when: { node: "tty*" }, place: "serial", udev: true,
      risk: "the host may be using it for a console, Bluetooth or its BMC" },
    { about: "Parts of displays", listed: "the host's screens may depend on them",
      when: [{ node: "fb[0-9]* drm_dp_aux* dri/controlD* vga_arbiter" }, { node: "i2c-*", class: "03*" }] },
    { about: "Parts of network adapters", listed: "the host's network may depend on them",
      when: [{ node: "infiniband/umad* infiniband/issm* wwan* tap[0-9]* rfkill" }, { class: "02*" }] },
    { name: "i2c", about: "I2C bus", when: { node: "i2c-*" }, risk: BUS },
    { name: "spi", about: "SPI bus", when: { node: "spidev*" }, risk: BUS },
    { name: "gpio", about: "GPIO lines", when: { node: "gpiochip*" }, risk: BUS },
    { name: "gpiomem", about: "GPIO registers", when: { node: "gpiomem*" }, byPath: true, risk: BUS },
    { name: "cec", about: "HDMI CEC", when: { node: "cec[0-9]*" },
      risk: "it controls the host's screen" },
    { name: "videocore", about: "Raspberry Pi firmware", when: { node: "vchiq vcio vcsm* vc-mem" },
      byPath: true, together: true, risk: "the firmware can reach all of the host's memory" },

    { name: "optical", about: "Optical drive", when: { node: "sr[0-9]* sg[0-9]*", driver: "sr" },
      nodes: ["sr*", "sg*"], risk: "the host may have started from it, or read its settings there" },
    { name: "tape", about: "Tape drive or changer", risk: "it may hold the host's backups",
      when: { node: "st[0-9]* nst[0-9]* sch[0-9]* sg[0-9]*", driver: "st ch" } },
    { about: "Virtual disks", listed: "the host makes them from its own storage",
      when: [{ kind: "block", is: "virtual" }, { node: "loop* ram[0-9]* zram* nbd* dm-* mapper/*" }] },
    { about: "Firmware flash", when: { node: "mtd* ubi* nvram" }, listed: "the host starts from that" },
    { about: "Partitions", when: [{ is: "partition" }, { node: "mmcblk*boot* mmcblk*rpmb" }],
      listed: "they are parts of disks" },
    { name: "disk", about: "Disk", when: { kind: "block" }, byPath: true,
      risk: `${DISK}; keep only the paths that do not` },
    { about: "Controls of disks", listed: "they reach the disks behind them",
      when: { node: "sg[0-9]* bsg/* nvme* ng[0-9]* megaraid* mpt*ctl dax* ndctl* nmem*" } },

    { name: "uinput", about: "Virtual input devices", when: { node: "uinput" },
      risk: "a pod could type on the host" },
    { name: "tpm", about: "TPM", when: { node: "tpmrm0" }, byPath: true, risk: SECRETS },
    { name: "sgx", about: "SGX enclaves", when: { node: "sgx_enclave" }, count: SHARES,
      risk: "enclaves share a small memory that nothing here limits" },
    { about: "Security processors", listed: "they may guard the host's secrets",
      when: { node: "tpm* tee* sev* tdx* sgx_* mei* hwrng" } },
    { about: "Watchdogs", when: { node: "watchdog*" }, listed: "a pod could reset the host" },
    { about: "Clocks", when: { node: "rtc* ptp* pps* hpet" }, listed: "the host keeps its time by them" },
    { about: "Links to the BMC", when: { node: "ipmi* hpilo/*" },
      listed: "they lead to the controller that manages the host" },
    { about: "Input devices", when: { node: "input/* hidraw* psaux uhid lirc*" },
      listed: "a pod could read what is typed" },
    { about: "NVSwitch and MIG controls", when: { node: "nvidia-nvswitch* nvidia-nvlink nvidia-caps*" },
      listed: "NVIDIA's services on the host manage them" },
    { about: "Shared device files", listed: "they are of use only beside another device",
      when: { node: "snd/timer snd/seq kfd nvidiactl nvidia-uvm* nvidia-modeset infiniband/rdma_cm " +
        "dma_heap/* udmabuf vfio/* iommu" } },
    { about: "The kernel's own device files", listed: "a container either has its own or should have none",
      when: { node: "null zero full random urandom mem kmem port kmsg cpu/* cpu_dma_latency mcelog " +
        "snapshot userfaultfd autofs btrfs-control cuse ecryptfs zfs ppp vsock vhci vmci vmbus/* " +
        "acpi_thermal_rel isst_interface network_latency network_throughput memory_bandwidth" } },
    { name: "device", about: "Device", when: { driver: "*" }, risk: UNKNOWN, unknown: true },
    { about: "Device files", when: {}, listed: UNKNOWN, unknown: true },
  ],

  /** A PCI function that has no resource for any device file of its own. */
  pci: [
    { about: "PCI bridges", when: { class: "060*" }, listed: "they only lead to other devices" },
    { about: "GPUs and other cards with no driver",
      when: [{ class: "02* 03* 12* 0b40*", is: "driverless" }, { id: "1ac1:089a 10ee:*", is: "driverless" }],
      listed: "they must first be bound to their driver or to vfio-pci" },
    { name: "network-vf", about: "Network adapter's virtual function",
      when: [{ class: "02*", is: "virtual-function" }, { class: "02*", driver: "*vf" }],
      risk: `${NETWORK}, and only a network plugin can give a pod its interface` },
    { name: "network", about: "Network adapter", when: { class: "02*" }, risk: NETWORK },
    { about: "Hailo accelerators", when: { id: "1e60:*", driver: "hailo*" },
      listed: "sysfs does not tie their device files to them, so those have entries of their own" },
    { about: "NVSwitches", when: { class: "0680*", id: "10de:*" },
      listed: "the host's fabric manager drives them" },
    { about: "GPUs with no device file in sysfs", when: { class: "03*" },
      listed: "their driver has made no render node" },
    { about: "Disk and card controllers", when: [{ class: "01* 0805* 0c04*" }, { driver: "rtsx_pci" }],
      listed: "the host's disks are behind them" },
    { about: "USB controllers", when: { class: "0c03*" },
      listed: "what is behind them has entries of its own" },
    { about: "Parts of the chipset and the processor", listed: OWN,
      when: { class: "05* 0780* 080* 0880* 0c0[57]* 0c80* 1080* 11* 13*" } },
    { about: "PCI functions", when: {}, listed: UNKNOWN, unknown: true },
  ],
} as const satisfies Record<string, readonly Rule[]>;
