// SAS disks behind one adapter, as a storage node has them.
import type { Entry } from "./host.ts";
import { type Machine, offering, times } from "./machine.ts";
import { card, cardAt, filler, fullDevice, hex } from "./sysfs.ts";

const MAKER = "naa.5000c500";
const HOST = `${cardAt(0)}/host0`;
/** It is kept for local use, so that no device file leads to a disk of the real host. */
const BLOCK_MAJOR = 60;
const DISK_MINORS = 16;

const SCSI_FILES = `blacklist delete device_blocked device_busy dh_state eh_timeout evt_media_change
  inquiry iocounterbits iodone_cnt ioerr_cnt iorequest_cnt iotmo_cnt modalias queue_depth
  queue_type rescan rev sas_address scsi_level state timeout type vendor vpd_pg80 vpd_pg83`;
const PARTITION_FILES = "alignment_offset discard_alignment inflight ro size stat";
const DISK_FILES = `${PARTITION_FILES} capability diskseq events ext_range hidden range removable`;

/** The attributes in each of a disk's groups. */
const GROUPS = {
  integrity: "device_is_integrity_capable format read_verify tag_size write_generate",
  "mq/0": "cpu_list nr_reserved_tags nr_tags",
  queue: `add_random chunk_sectors dax discard_granularity discard_max_bytes dma_alignment fua
    hw_sector_size io_poll io_timeout iostats logical_block_size max_hw_sectors_kb max_sectors_kb
    max_segment_size max_segments minimum_io_size nomerges nr_requests nr_zones optimal_io_size
    physical_block_size read_ahead_kb rotational rq_affinity scheduler write_cache zoned`,
  "queue/iosched": "fifo_batch front_merges read_expire write_expire writes_starved",
  trace: "act_mask enable end_lba pid start_lba",
};

function wwid(index: number): string {
  return MAKER + hex(index, 8);
}

/** The end of a disk's name: "a" to "z", and then "aa". */
function letters(index: number): string {
  const last = String.fromCharCode(97 + index % 26);
  return index < 26 ? last : letters(Math.floor(index / 26) - 1) + last;
}

/** A disk with one partition, and the sg and bsg device files beside it. */
function disk(index: number): Entry[] {
  const address = `0:0:${index}:0`, name = `sd${letters(index)}`, minor = index * DISK_MINORS;
  const home = `${HOST}/port-0:${index}/end_device-0:${index}/target0:0:${index}/${address}`;
  const block = `${home}/block/${name}`, links = { device: home };
  return [
    ...fullDevice(home, {
      subsystem: "bus/scsi",
      driver: "sd",
      files: { wwid: wwid(index), model: "ST16000NM002G" },
    }, SCSI_FILES),
    ...fullDevice(`${home}/scsi_generic/sg${index}`, {
      subsystem: "class/scsi_generic",
      node: [`sg${index}`, 21, index],
      links,
    }),
    ...fullDevice(`${home}/bsg/${address}`, {
      subsystem: "class/bsg",
      node: [`bsg/${address}`, 245, index],
      links,
    }),
    ...fullDevice(
      block,
      { subsystem: "class/block", node: [name, BLOCK_MAJOR, minor], links },
      DISK_FILES,
    ),
    ...Object.entries(GROUPS).flatMap(([group, names]) => filler(`${block}/${group}`, names)),
    ...fullDevice(`${block}/${name}1`, {
      subsystem: "class/block",
      node: [`${name}1`, BLOCK_MAJOR, minor + 1],
      files: { partition: 1, start: 2048 },
    }, PARTITION_FILES),
  ];
}

/** Disks in one resource. */
export function disks(count: number): Machine {
  return {
    fixed: card(0, "1000:00e6:010700", "mpt3sas"),
    devices: times(count, disk),
    resources: offering(count, {
      sysfs: { subsystem: "block", attributes: { wwid: `${MAKER}*` } },
    }),
  };
}
