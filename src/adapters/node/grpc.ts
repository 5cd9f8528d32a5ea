// All that needs grpc-js, as one module for the transport to load at first use.
export { openChannel } from "./grpc_channel.ts";
export { listen } from "./grpc_listener.ts";
