// The interface between the protocols that nodeplug speaks and the sockets that carry them. There
// is one implementation on unix sockets and one in memory, and an author may write another.

/**
 * Answers one method. The signal aborts when the caller goes away, and whatever is thrown reaches
 * the caller as an `RpcError`.
 */
export type Handler =
  | { readonly unary: (request: Uint8Array, signal: AbortSignal) => Promise<Uint8Array> }
  | { readonly stream: (request: Uint8Array, signal: AbortSignal) => AsyncIterable<Uint8Array> };

/** Handlers by gRPC method path, such as `/v1beta1.DevicePlugin/Allocate`. */
export type Routes = Readonly<Record<string, Handler>>;

/** A socket that is being served. */
export interface Listener {
  /** Cuts every call and connection, and removes the socket. */
  close(): Promise<void>;
}

/** Calls to one socket. They fail with an `RpcError`, or with the reason of their signal. */
export interface Channel {
  /** Makes a call that has one answer. */
  unary(method: string, request: Uint8Array, signal: AbortSignal): Promise<Uint8Array>;
  /** Makes a call that has many answers. The server is held back while the caller does not read. */
  stream(method: string, request: Uint8Array, signal: AbortSignal): AsyncIterable<Uint8Array>;
  /** Hangs up, and ends any call that is open. */
  close(): void;
}

/** An idle connection, held to learn when its server goes. */
export interface Attachment {
  /** Resolves when either side hangs up. */
  readonly closed: Promise<void>;
  /** Hangs up. */
  close(): void;
}

/** Is told the name of an entry that changed, or undefined if any entry may have. */
export type DirectoryListener = (name: string | undefined) => void;

/**
 * How plugins and kubelets reach each other: gRPC calls on sockets, and the directories that hold
 * those sockets. It moves bytes, and knows nothing of the device plugin API. Every path is
 * absolute.
 */
export interface Transport {
  /**
   * Serves on a new socket. Rejects if the path is taken, too long or has no directory.
   *
   * @param options.anyAuthority Whether to take calls whatever their `:authority`, as a kubelet
   * does.
   */
  serve(
    path: string,
    routes: Routes,
    options?: { readonly anyAuthority?: boolean },
  ): Promise<Listener>;
  /** Opens a channel. It connects at its first call, and refuses messages above 4 MiB. */
  connect(path: string): Channel;
  /**
   * For a socket that is asked again and again: its calls share one connection, which the transport
   * keeps open. Closing this channel does nothing, so only its signal ends a call early. It is
   * optional, and saves a connection for each call.
   */
  keptChannel?(path: string): Channel;
  /** Connects without calling. Resolves to undefined only if it is certain that nobody serves. */
  attach(path: string): Promise<Attachment | undefined>;
  /** The names of the sockets in a directory that begin with `prefix`, live or dead. */
  sockets(directory: string, prefix?: string): string[];
  /**
   * Like `sockets`, but the calls that come together share one reading of the directory, which is
   * made after the last of them. It is optional, and saves time with hundreds of resources.
   */
  socketsSoon?(directory: string, prefix: string): Promise<string[]>;
  /**
   * A value that identifies the socket at `path`, and differs once that has been made anew. It is
   * undefined if there is no socket.
   */
  stamp(path: string): string | undefined;
  /** Deletes a socket, if there is one. Its connections stay open. */
  remove(path: string): void;
  /** Makes a directory and its parents. */
  makeDirectory(path: string): void;
  /**
   * Reports entries coming and going in a directory, even one that does not exist yet or is made
   * anew. Returns a function that stops it.
   */
  watch(directory: string, listener: DirectoryListener): () => void;
}

/** Whether something serves on the socket at `path`. */
export async function isServed(transport: Transport, path: string): Promise<boolean> {
  const attachment = await transport.attach(path);
  attachment?.close();
  return attachment !== undefined;
}
