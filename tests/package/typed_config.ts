// It is only type-checked, against the installed package.
import { type Device, type OwnResource, run } from "nodeplug/daemon";

const phones: OwnResource<Device & { host: string }> = {
  devices: [{ id: "a", host: "a.lab" }],
  health: ({ host }) => host.toUpperCase(),
};
const seats: OwnResource<Device & { seat: number }> = {
  devices: (_signal) => [{ id: "1", seat: 1 }],
  // @ts-expect-error A seat has no host.
  release: ({ host }) => host,
};

await run({
  resources: {
    phones,
    seats,
    stick: { usb: { vendor: "0403" }, health: ({ nodes }) => nodes[0]?.localPath },
    // @ts-expect-error The hook is misspelt.
    board: { path: "/dev/board", relaese() {} },
  },
});
