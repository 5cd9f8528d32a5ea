// The least that an Allocate can cost on grpc-js: a server that answers it with fixed bytes. It is
// compiled as the daemon is, and has the same V8 flags. It takes a socket's path and the answer in
// hex. Given less, it only loads its code, which is the compiler's rehearsal.
import { type sendUnaryData, Server, ServerCredentials } from "@grpc/grpc-js";
import { Buffer } from "node:buffer";
import process from "node:process";
import { keepHeapSmall } from "../../src/cli/heap.ts";

const [socket, hex] = process.argv.slice(2);
if (socket !== undefined && hex !== undefined) {
  keepHeapSmall();
  const answer = Buffer.from(hex, "hex");
  const asIs = (bytes: Buffer): Buffer => bytes;
  const allocate = (_: unknown, reply: sendUnaryData<Buffer>): void => reply(null, answer);
  const server = new Server({ "grpc.enable_channelz": 0 });
  server.register("/v1beta1.DevicePlugin/Allocate", allocate, asIs, asIs, "unary");
  server.bindAsync(`unix:${socket}`, ServerCredentials.createInsecure(), (error) => {
    if (error) throw error;
    console.log("Serving");
  });
}
