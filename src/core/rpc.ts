// Typed gRPC calls and handlers, on top of a transport that carries only bytes.

import {
  create,
  type DescMessage,
  type DescMethod,
  type DescMethodServerStreaming,
  type DescMethodUnary,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import type { Channel, Routes } from "./transport.ts";

/** The path by which gRPC names a method. */
export function methodPath(method: DescMethod): string {
  return `/${method.parent.typeName}/${method.name}`;
}

/** Encodes a message that is given as a plain object. */
export function encode<M extends DescMessage>(schema: M, init: MessageInitShape<M>): Uint8Array {
  return toBinary(schema, create(schema, init));
}

/** The route for a unary method, answered by a typed function. */
export function unaryRoute<I extends DescMessage, O extends DescMessage>(
  method: DescMethodUnary<I, O>,
  answer: (
    request: MessageShape<I>,
    signal: AbortSignal,
  ) => MessageInitShape<O> | Promise<MessageInitShape<O>>,
): Routes {
  return {
    [methodPath(method)]: {
      unary: async (request, signal) =>
        encode(method.output, await answer(fromBinary(method.input, request), signal)),
    },
  };
}

/** Typed calls over a channel. */
export class Client {
  readonly #channel: Channel;

  constructor(channel: Channel) {
    this.#channel = channel;
  }

  async call<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    signal: AbortSignal,
  ): Promise<MessageShape<O>> {
    const bytes = encode(method.input, request);
    return fromBinary(method.output, await this.#channel.unary(methodPath(method), bytes, signal));
  }

  async *stream<I extends DescMessage, O extends DescMessage>(
    method: DescMethodServerStreaming<I, O>,
    request: MessageInitShape<I>,
    signal: AbortSignal,
  ): AsyncGenerator<MessageShape<O>> {
    const answers = this.#channel.stream(methodPath(method), encode(method.input, request), signal);
    for await (const answer of answers) yield fromBinary(method.output, answer);
  }

  close(): void {
    this.#channel.close();
  }
}
