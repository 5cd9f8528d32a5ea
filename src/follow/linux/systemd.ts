import { Buffer } from "node:buffer";
import { connect } from "node:net";
import { messageOf } from "../../core/errors.ts";
import { type Property, replyIn, setUnitProperties } from "../systemd_messages.ts";

const CALL_MS = 10_000;
/** "30" is the digit 0, for root, in hex. On systemd's own socket there is no bus to say Hello to. */
const GREETING = "\0AUTH EXTERNAL 30\r\n";

/** Sets a unit's properties through systemd's private socket. */
export async function setProperties(
  path: string,
  unit: string,
  properties: readonly Property[],
): Promise<void> {
  const socket = connect({ path, signal: AbortSignal.timeout(CALL_MS) });
  try {
    socket.write(GREETING);
    let received: Buffer | undefined;
    for await (const chunk of socket) {
      if (received === undefined) {
        if (!String(chunk).startsWith("OK ")) throw new Error("it does not take nodeplug for root");
        socket.write(
          Buffer.concat([Buffer.from("BEGIN\r\n"), setUnitProperties(unit, properties)]),
        );
      }
      received = received ? Buffer.concat([received, chunk]) : Buffer.alloc(0);
      const reply = replyIn(received);
      if (reply?.error !== undefined) throw new Error(reply.error);
      if (reply) return;
    }
    throw new Error("it hung up");
  } catch (cause) {
    throw new Error(`systemd cannot be told its rules: ${messageOf(cause)}`, { cause });
  } finally {
    socket.destroy();
  }
}
