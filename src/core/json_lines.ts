/**
 * Parses a stream of text that has one JSON value on each line. The text may be cut anywhere. For
 * each piece, it yields the values of the lines that the piece completes.
 */
export async function* jsonLines<T>(pieces: AsyncIterable<string>): AsyncGenerator<T[]> {
  let rest = "";
  for await (const text of pieces) {
    const lines = (rest + text).split("\n");
    rest = lines.pop() as string;
    yield lines.map((line) => JSON.parse(line));
  }
}
