// nodeplug's error types, and helpers that turn errors and outside text into safe messages.

/**
 * The gRPC status codes that nodeplug sends or acts on, and `InvalidArgument` for hooks to throw.
 */
export const Code = {
  Canceled: 1,
  Unknown: 2,
  InvalidArgument: 3,
  DeadlineExceeded: 4,
  NotFound: 5,
  ResourceExhausted: 8,
  FailedPrecondition: 9,
  Unimplemented: 12,
  Unavailable: 14,
} as const;

/**
 * A failed call. Throw one from a hook of `serve` to choose the gRPC status that the kubelet sees.
 */
export class RpcError extends Error {
  /** Always "RpcError". */
  override readonly name = "RpcError";
  /** A gRPC status code. */
  readonly code: number;

  /** Makes an error whose `message` reaches the caller. */
  constructor(code: number, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }

  /** Returns `error` if it is one already, or wraps it with the status Unknown. */
  static from(error: unknown): RpcError {
    if (error instanceof RpcError) return error;
    return new RpcError(Code.Unknown, messageOf(error), { cause: error });
  }
}

/** A fault in what the user typed. Its message says it all, so no stack is shown. */
export class InputError extends Error {
  override readonly name = "InputError";
}

/** The message of whatever was thrown. */
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The `code` of a system error, such as `ENOENT`. */
export function codeOf(error: unknown): unknown {
  return error instanceof Error && "code" in error ? error.code : undefined;
}

/** The result of `work`, or undefined if it throws. It is for what a caller can do without. */
export function attempt<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}

/** Escapes the characters that could break a line or steer a terminal. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\uFFFE\uFFFF]/gu,
    (found) =>
      found.split("").map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
        .join(""),
  );
}

/** Quotes outside text for a message. The result is also a JSON and a YAML string. */
export function quote(text: string): string {
  return printable(JSON.stringify(text));
}
