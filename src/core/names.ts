// The kubelet's rules for resource names and for lists of devices. Each check returns the problem
// as text, for its caller to put in a message.

import type { Device } from "./device.ts";
import { quote } from "./errors.ts";
import { listedSize, MAX_ID_LENGTH, MAX_MESSAGE_BYTES } from "./protocol.ts";

const DOMAIN_LABEL = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/;
const NAME = /^[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?$/;

/** Says why the kubelet would refuse resources in `domain`, or returns undefined. */
export function domainProblem(domain: string): string | undefined {
  if (domain.length > 244) return "the domain is longer than 244 characters";
  if (!domain.split(".").every((label) => DOMAIN_LABEL.test(label))) {
    return 'the domain must be lower-case letters, digits and "-", in parts joined by dots';
  }
  if (domain.endsWith("kubernetes.io")) return 'domains ending in "kubernetes.io" are reserved';
  if (domain.startsWith("requests.")) return 'domains starting with "requests." are reserved';
  return undefined;
}

/** Says why the kubelet would refuse a resource name, or returns undefined if it is valid. */
export function resourceNameProblem(resource: string): string | undefined {
  const [domain = "", name, ...rest] = resource.split("/");
  if (name === undefined || rest.length > 0) return 'it must have the form "domain/name"';
  if (name.length > 63) return "the name is longer than 63 characters";
  if (!NAME.test(name)) {
    return 'the name must be letters, digits, "-", "_" and ".", with a letter or digit at each end';
  }
  return domainProblem(domain);
}

/** The length of `text` in UTF-8. */
export function byteLength(text: string): number {
  return /^\p{ASCII}*$/u.test(text) ? text.length : new TextEncoder().encode(text).length;
}

const isNumaNode = (node: number): boolean => Number.isInteger(node) && node >= -1;

/** Says why a list must not reach the kubelet, or returns undefined if it may. */
export function deviceListProblem(devices: readonly Device[]): string | undefined {
  if (!Array.isArray(devices)) return "it is not an array";
  const seen = new Set<string>();
  let bytes = 0;
  for (const device of devices) {
    const { id, numa } = device ?? {};
    if (typeof id !== "string" || id === "") return "a device has no ID";
    const length = byteLength(id);
    if (length > MAX_ID_LENGTH) return `the ID ${quote(id)} is longer than ${MAX_ID_LENGTH} bytes`;
    if (seen.has(id)) return `the ID ${quote(id)} is listed twice`;
    if (!Array.isArray(numa ?? []) || numa?.every(isNumaNode) === false) {
      return `the NUMA nodes of ${
        quote(id)
      } must be a list of whole numbers from 0, or -1 for none`;
    }
    seen.add(id);
    bytes += listedSize(length, numa?.length ?? 0);
  }
  if (bytes <= MAX_MESSAGE_BYTES) return undefined;
  return `${devices.length} devices take up to ${bytes} bytes, and the kubelet accepts 4 MiB`;
}
