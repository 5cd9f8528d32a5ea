import { Latest } from "../core/changes.ts";
import type { Clock } from "../core/clock.ts";
import type { Device } from "../core/device.ts";
import { encodeList } from "./list_encoding.ts";

/** How long an ID stays listed after its Allocate, for the kubelet to finish with it. */
const GRACE_MS = 1000;

/** The devices of one resource, and the list of them that the kubelet is sent. */
export class DeviceList<D extends Device> {
  /** The ListAndWatch message. It changes only when the kubelet would see a difference. */
  readonly encoded: Latest<Uint8Array> = new Latest();
  readonly #clock: Clock;
  #devices = new Map<string, D>();
  #failed = false;
  readonly #pins = new Map<string, { calls: number; until: number }>();
  #cancelTimer: (() => void) | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get(id: string): D | undefined {
    return this.#devices.get(id);
  }

  isHealthy(device: Device): boolean {
    return !this.#failed && device.healthy !== false;
  }

  replace(devices: readonly D[]): void {
    this.#devices = new Map();
    for (const device of devices) this.#devices.set(device.id, device);
    this.#failed = false;
    this.#publish();
  }

  /** Turns every device unhealthy until the next list. */
  fail(): void {
    this.#failed = true;
    if (this.encoded.value !== undefined) this.#publish();
  }

  /**
   * Keeps IDs listed during `work` and briefly after. The kubelet looks each one up when Allocate
   * returns, and some versions crash if it is gone.
   */
  async pinned<T>(ids: readonly string[], work: () => Promise<T>): Promise<T> {
    const pins = ids.map((id) => {
      const pin = this.#pins.get(id) ?? { calls: 0, until: 0 };
      this.#pins.set(id, pin);
      pin.calls++;
      return pin;
    });
    try {
      return await work();
    } finally {
      for (const pin of pins) {
        pin.calls--;
        pin.until = this.#clock.now() + GRACE_MS;
      }
    }
  }

  close(): void {
    this.#cancelTimer?.();
  }

  #publish(): void {
    const gone = this.#pinnedAndGone().map((id) => ({ id, healthy: false }));
    const devices: Device[] = [...this.#devices.values(), ...gone];
    // Each message makes the kubelet rewrite its checkpoint, so a new order is no change.
    devices.sort((a, b) => a.id < b.id ? -1 : 1);
    const next = encodeList(devices, (device) => this.isHealthy(device));
    const last = this.encoded.value;
    if (last?.length !== next.length || last.some((byte, i) => byte !== next[i])) {
      this.encoded.set(next);
    }
  }

  #pinnedAndGone(): string[] {
    const now = this.#clock.now();
    const gone = [];
    for (const [id, { calls, until }] of this.#pins) {
      if (calls === 0 && until <= now) this.#pins.delete(id);
      else if (!this.#devices.has(id)) gone.push(id);
    }
    this.#cancelTimer?.();
    if (gone.length > 0) this.#cancelTimer = this.#clock.after(GRACE_MS, () => this.#publish());
    return gone;
  }
}
