// Names a resource's sockets, and finds those of other instances. If two instances served one
// resource, as they would during a rolling update, each would overwrite the other's list and
// neither would be told. So a socket is named np-HASH-RANDOM.sock, where HASH comes from the
// resource, and an instance looks for that prefix before it serves.

import { InputError, quote } from "../core/errors.ts";
import { safeName } from "../core/ids.ts";
import { byteLength } from "../core/names.ts";
import { join } from "../core/paths.ts";
import { MAX_SOCKET_PATH } from "../core/protocol.ts";
import type { Attachment, Transport } from "../core/transport.ts";

/** Another instance's socket, with a connection to it. */
export interface OtherInstance extends Attachment {
  readonly name: string;
}

/**
 * How the names of a resource's sockets begin.
 *
 * @param key What `safeName` gives for the resource, which ends in 12 digits of a hash.
 */
export function socketPrefix(key: string): string {
  return `np-${key.slice(-12)}-`;
}

/** The prefix that a socket's name begins with, if it is one of nodeplug's. */
export function prefixOf(name: string): string {
  return name.slice(0, name.lastIndexOf("-") + 1);
}

/** A socket name that was never used. The kubelet can refuse a reused one until it restarts. */
export function freshSocketName(prefix: string): string {
  return `${prefix}${Math.random().toString(36).slice(2, 10).padEnd(8, "0")}.sock`;
}

/** Throws unless sockets can be named inside `directory`. */
export function checkPluginDirectory(directory: string): void {
  const refuse = (reason: string): never => {
    throw new InputError(`Cannot use the plugin directory ${quote(directory)}: ${reason}`);
  };
  if (!directory.startsWith("/")) refuse("it is not an absolute path");
  const excess = byteLength(join(directory, freshSocketName(socketPrefix(safeName(""))))) -
    MAX_SOCKET_PATH;
  if (excess > 0) refuse(`it is ${excess} bytes too long for a socket path`);
}

/** Where to look for other instances. */
interface InstanceSearch {
  readonly directory: string;
  readonly prefix: string;
  /** The caller's own socket. */
  readonly except?: string | undefined;
}

/** Connects to the live socket with the lowest name, and clears away the dead ones before it. */
export async function findOtherInstance(
  transport: Transport,
  { directory, prefix, except }: InstanceSearch,
): Promise<OtherInstance | undefined> {
  const names = await transport.socketsSoon?.(directory, prefix) ??
    transport.sockets(directory, prefix);
  for (const name of names.filter((name) => name !== except).sort()) {
    const attachment = await transport.attach(join(directory, name));
    if (attachment) return { name, closed: attachment.closed, close: () => attachment.close() };
    transport.remove(join(directory, name));
  }
  return undefined;
}
