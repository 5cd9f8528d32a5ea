// Makes one call to systemd, on its private socket, /run/systemd/private. That socket needs no
// D-Bus daemon, and takes only root.

import { Buffer } from "node:buffer";
import { connect } from "node:net";
import { type Property, replyIn, setUnitProperties } from "../systemd_messages.ts";

const CALL_MS = 10_000;
/**
 * "30" is the digit 0, for root, in hex. On systemd's own socket there is no bus to say Hello to.
 */
const GREETING = "\0AUTH EXTERNAL 30\r\n";

/**
 * Sets a unit's properties through systemd's private socket.
 *
 * @param options.deadline Aborts when systemd has had long enough to answer.
 */
export async function setProperties(
  path: string,
  { unit, properties, deadline = AbortSignal.timeout(CALL_MS) }: {
    unit: string;
    properties: readonly Property[];
    deadline?: AbortSignal;
  },
): Promise<void> {
  const socket = connect({ path, signal: deadline });
  try {
    socket.write(GREETING);
    let isGreeted = false, unread: Uint8Array = new Uint8Array();
    for await (const chunk of socket) {
      if (!isGreeted) {
        if (!String(chunk).startsWith("OK ")) throw new Error("it does not take nodeplug for root");
        socket.write(
          Buffer.concat([Buffer.from("BEGIN\r\n"), setUnitProperties(unit, properties)]),
        );
        isGreeted = true;
        continue;
      }
      // On this socket systemd also sends a signal for all that happens to any unit.
      const reply = replyIn(Buffer.concat([unread, chunk]));
      if ("unread" in reply) unread = reply.unread;
      else if (reply.error === undefined) return;
      else throw new Error(reply.error);
    }
    throw new Error("it hung up");
  } catch (cause) {
    throw deadline.aborted ? new Error("it does not answer", { cause }) : cause;
  } finally {
    socket.destroy();
  }
}
