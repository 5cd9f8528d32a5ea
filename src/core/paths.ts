// Host paths are Linux paths on every runtime, and node:path is not available here.

/** The kernel's own limit on links in one path. */
export const MAX_LINKS = 40;

/** Puts `name` under `directory`, changing neither. */
export function join(directory: string, name: string): string {
  return directory.endsWith("/") ? directory + name : `${directory}/${name}`;
}

/** The names in a path, without empty ones and ".". */
export function segments(path: string): string[] {
  return path.split("/").filter((name) => name !== "" && name !== ".");
}

/** The last name in a path, or "" for the root. */
export function basename(path: string): string {
  return segments(path).at(-1) ?? "";
}

/** The parent of an absolute path. The root is its own parent. */
export function dirname(path: string): string {
  return `/${segments(path).slice(0, -1).join("/")}`;
}

/** Removes ".", ".." and spare slashes from an absolute path, without looking at any file. */
export function normalize(path: string): string {
  const names: string[] = [];
  for (const name of segments(path)) {
    if (name === "..") names.pop();
    else names.push(name);
  }
  return `/${names.join("/")}`;
}

/** A directory with no slash at its end, to put before absolute paths. The root is "". */
export function asPrefix(directory: string): string {
  return directory.replace(/\/+$/, "");
}
