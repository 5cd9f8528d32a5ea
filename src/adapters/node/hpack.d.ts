// hpack.js has no types. These are the parts that are used.
declare module "hpack.js" {
  const hpack: {
    decompressor: {
      create(options: { table: { maxSize: number } }): {
        write(block: Uint8Array): void;
        /** Decodes all that was written. Throws if it is malformed or cut short. */
        execute(): void;
        read(): { name: string; value: string } | null;
      };
    };
    encoder: {
      create(): {
        encodeBits(bits: number, length: number): void;
        encodeStr(bytes: Uint8Array, huffman: boolean): void;
        render(): Uint8Array[];
      };
    };
  };
  export default hpack;
}
