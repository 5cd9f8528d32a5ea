// crun 1.23 and later do not give systemd a list of devices. They pin a program with the first
// rules, and name it in the scope's BPFProgram, so that systemd attaches it again at each
// daemon-reload.
//
// systemd refuses to change that property on a running unit. The pin cannot be replaced either,
// since crun compares it with the first rules at a resize, and fails if they differ. What is left
// is a drop-in that empties the property, which systemd reads at the very reload that would bring
// the program back.

import { mkdir, readdir, readFile, rename, rmdir, unlink, writeFile } from "node:fs/promises";

const DROP_IN = "90-nodeplug.conf";

/**
 * Keeps systemd from attaching a scope's pinned device program again, if it has one. The cgroup
 * must have nodeplug's program by now, which stays attached through a reload.
 *
 * @param directory Where systemd keeps its transient units.
 */
export async function dropPinnedProgram(directory: string, unit: string): Promise<void> {
  const lines = (await readFile(`${directory}/${unit}`, "utf8")).split("\n");
  const programs = lines.filter((line) => /^BPFProgram=./.test(line));
  const others = programs.filter((line) => !line.startsWith("BPFProgram=device:"));
  if (others.length === programs.length) return;

  // systemd reads only names that end in ".conf", so it never sees half of the file.
  const dropIn = `${directory}/${unit}.d/${DROP_IN}`;
  await mkdir(`${directory}/${unit}.d`, { recursive: true });
  await writeFile(`${dropIn}.new`, ["[Scope]", "BPFProgram=", ...others, ""].join("\n"));
  await rename(`${dropIn}.new`, dropIn);
  await removeLeftovers(directory);
}

/**
 * When a scope ends, systemd removes only the drop-ins that it has read. This removes nodeplug's
 * others.
 */
async function removeLeftovers(directory: string): Promise<void> {
  const names = new Set(await readdir(directory));
  for (const name of names) {
    if (!name.endsWith(".scope.d") || names.has(name.slice(0, -".d".length))) continue;
    // This fails for a directory that has no such drop-in, or has other files too, and that one
    // stays.
    await unlink(`${directory}/${name}/${DROP_IN}`)
      .then(() => rmdir(`${directory}/${name}`)).catch(() => {});
  }
}
