// GPUs on amdgpu, with the hundreds of files that a search for their device files must get past.
import { join } from "node:path";
import type { Entry } from "./host.ts";
import { type Machine, offering, times } from "./machine.ts";
import { card, cardAt, files, filler, fullDevice, power, virtual } from "./sysfs.ts";

const DRM_MAJOR = 226;
/** Past this many GPUs, the kernel gives cards and render nodes their minors from one range. */
const FIXED_MINORS = 64;
const CONNECTORS = ["DP", "DP", "DP", "HDMI-A"];
const I2C_BUSES = 6;
const IP_BLOCKS = "ATHUB CLKA DCN DF FUSE GC HDP MMHUB MP0 MP1 NBIF OSSSYS SDMA0 SMUIO THM UMC VCN";

/** The attributes in the function's own directory, and in each of its groups. */
const ATTRIBUTES = {
  ".": `aer_dev_correctable aer_dev_fatal aer_dev_nonfatal ari_enabled boot_vga broken_parity_status
    config consistent_dma_mask_bits current_link_speed current_link_width d3cold_allowed
    dma_mask_bits enable gpu_busy_percent gpu_metrics irq local_cpulist local_cpus max_link_speed
    max_link_width mem_busy_percent mem_info_gtt_total mem_info_gtt_used mem_info_preempt_used
    mem_info_vis_vram_total mem_info_vis_vram_used mem_info_vram_total mem_info_vram_used
    mem_info_vram_vendor msi_bus pcie_replay_count power_dpm_force_performance_level power_dpm_state
    power_state pp_cur_state pp_dpm_dcefclk pp_dpm_fclk pp_dpm_mclk pp_dpm_pcie pp_dpm_sclk
    pp_dpm_socclk pp_features pp_force_state pp_mclk_od pp_num_states pp_power_profile_mode
    pp_sclk_od pp_table product_name product_number remove rescan reset reset_method resource
    resource0 resource0_resize resource0_wc resource2 resource2_wc resource4 resource5 rom
    serial_number thermal_throttling_logging unique_id vbios_version`,
  fw_version: `asd_fw_version ce_fw_version mc_fw_version me_fw_version mec_fw_version
    mec2_fw_version pfp_fw_version rlc_fw_version sdma_fw_version smc_fw_version sos_fw_version
    vcn_fw_version`,
  "gpu_od/fan_ctrl": "acoustic_limit_rpm_threshold fan_curve fan_minimum_pwm",
  link: "clkpm l1_aspm",
  msi_irqs: "90",
  ras: "features gpu_vram_bad_pages umc_err_count",
};

function gpu(slot: number): Entry[] {
  const home = cardAt(slot), links = { device: home };
  const [primary, render] = slot < FIXED_MINORS
    ? [slot, 128 + slot]
    : [64 + slot * 2, 65 + slot * 2];
  const drm = (name: string, minor: number): Entry[] =>
    fullDevice(`${home}/drm/${name}${minor}`, {
      subsystem: "class/drm",
      node: [`dri/${name}${minor}`, DRM_MAJOR, minor],
      links,
    });
  const connector = (type: string, n: number): Entry[] =>
    fullDevice(
      `${home}/drm/card${primary}/card${primary}-${type}-${n + 1}`,
      { subsystem: "class/drm" },
      "connector_id dpms edid enabled modes status",
    );
  const i2c = (n: number): Entry[] =>
    fullDevice(
      `${home}/i2c-${slot * I2C_BUSES + n}`,
      { subsystem: "bus/i2c" },
      "delete_device name new_device",
    );
  return [
    ...card(slot, "1002:73bf:030000", "amdgpu"),
    ...files(home, { modalias: "pci:v00001002d000073BFsv00001002sd00000000bc03sc00i00" }),
    ...Object.entries(ATTRIBUTES).flatMap(([group, names]) => filler(join(home, group), names)),
    ...power(home),
    ...IP_BLOCKS.split(" ").flatMap((block) =>
      filler(
        `${home}/ip_discovery/die/0/${block}/0`,
        "base_addr harvest hw_id major minor revision",
      )
    ),
    ...fullDevice(
      `${home}/hwmon/hwmon${slot}`,
      { subsystem: "class/hwmon", links },
      "fan1_input freq1_input in0_input name power1_average power1_cap pwm1 temp1_crit temp1_input",
    ),
    ...times(I2C_BUSES, i2c).flat(),
    ...drm("renderD", render),
    ...drm("card", primary),
    ...CONNECTORS.flatMap(connector),
  ];
}

/** GPUs in one resource. Each comes with /dev/kfd, which all of them share for compute. */
export function gpus(count: number): Machine {
  return {
    fixed: virtual("kfd", ["kfd", 235, 0]),
    devices: times(count, gpu),
    resources: offering(count, { pci: { driver: "amdgpu" }, with: ["/dev/kfd"] }),
  };
}
