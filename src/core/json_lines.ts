/** Parses text that has a JSON value on each line. It yields those that each piece of text completes. */
export async function* jsonLines<T>(pieces: AsyncIterable<string>): AsyncGenerator<T[]> {
  let rest = "";
  for await (const text of pieces) {
    const lines = (rest + text).split("\n");
    rest = lines.pop() as string;
    yield lines.map((line) => JSON.parse(line));
  }
}
