// Checks that each layer of the source imports only what RULES allows it, and that only the layers
// marked `runtime` use an API of Node.js or Deno. `npm run check` runs it.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import process from "node:process";

const CORE = ["src/core/"];
const PORTABLE = [...CORE, "gen/", "src/plugin/", "src/kubelet/"];
const MODEL = [...CORE, "src/model/"];
/** What is left of the core without the clock, the file system and the other ports. */
const PURE_CORE = ["device", "errors", "host_node", "ids", "memo", "protocol", "values"]
  .map((name) => `src/core/${name}.ts`);
const KINDS = [...MODEL, "src/host/", "src/kinds/"];
const MIDDLE = [
  ...PORTABLE,
  ...KINDS,
  "src/ledger/",
  "src/decide/",
  "src/inventory/",
  "src/delivery/",
  "src/config/",
  "src/kube/",
];
const FRONT = [...MIDDLE, "src/follow/", "src/frontends/"];
const DAEMON = [...FRONT, "src/udev/", "src/hooks/", "src/scan/", "src/explain/", "src/daemon/"];
/**
 * A report is made from JSON, perhaps far from any node. It also needs the names that DRA knows
 * things by.
 */
const REPORT = [
  ...MODEL,
  "src/report/",
  "src/explain/explanation.ts",
  "src/delivery/dra_device.ts",
  "src/frontends/dra/manifests.ts",
];
/** The files of src/cli that need nothing of a node. */
const ANY_COMMAND_LINE = ["command", "command_line", "devices_output", "output"]
  .map((name) => `src/cli/${name}.ts`);

/** What each place may import besides itself, and whether it may use a runtime's own APIs. */
const RULES: Record<string, { may: string[]; runtime?: true }> = {
  "src/core/": { may: [] },
  "src/plugin/": { may: [...CORE, "gen/"] },
  "src/kubelet/": { may: [...CORE, "gen/"] },
  "src/model/": { may: CORE },
  "src/host/": { may: CORE },
  "src/kinds/": { may: KINDS },
  "src/ledger/": { may: MODEL },
  "src/decide/": { may: [...PURE_CORE, "src/model/"] },
  "src/inventory/": { may: [...KINDS, "src/ledger/", "src/decide/", "src/udev/database.ts"] },
  "src/scan/": { may: [...KINDS, "src/config/"] },
  "src/delivery/": { may: MODEL },
  "src/config/": { may: MODEL },
  "src/kube/": { may: [...MODEL, "gen/"] },
  "src/udev/": { may: [...MODEL, "src/host/", "src/delivery/", "src/kube/"] },
  "src/discovery/": {
    may: [...KINDS, "src/decide/", "src/inventory/", "src/delivery/", "src/config/"],
  },
  "src/follow/linux/": { may: [...CORE, "src/follow/"], runtime: true },
  "src/follow/": { may: [...MODEL, "src/delivery/", "src/kube/"] },
  "src/frontends/": { may: [...MIDDLE, "src/follow/kernel.ts"] },
  "src/hooks/": {
    may: [...MIDDLE, "src/discovery/", "src/frontends/hooks.ts", "src/frontends/environment.ts"],
  },
  "src/explain/": { may: FRONT },
  "src/adapters/memory/": { may: CORE },
  "src/adapters/node/": { may: CORE, runtime: true },
  "src/daemon/": { may: DAEMON },
  "src/testing/": { may: [...DAEMON, "src/adapters/memory/"] },
  "src/report/": { may: REPORT },
  "src/terminal/": { may: REPORT, runtime: true },
  "src/kubectl/": {
    may: [...REPORT, "src/terminal/", "src/scan/fleet.ts", ...ANY_COMMAND_LINE],
    runtime: true,
  },
  "src/cli/": {
    may: [
      ...DAEMON,
      "src/adapters/",
      "src/testing/",
      "src/report/",
      "src/terminal/",
      "src/kubectl/application.ts",
    ],
    runtime: true,
  },
  "src/compile/": { may: CORE, runtime: true },
  "core.ts": { may: [...CORE, "src/plugin/"] },
  "mod.ts": { may: [...CORE, "src/plugin/", "src/adapters/node/", "core.ts"] },
  "daemon.ts": {
    may: [
      ...CORE,
      "src/cli/program.ts",
      "src/hooks/types.ts",
      "src/discovery/types.ts",
      "src/plugin/plugin.ts",
    ],
  },
  "discovery.ts": { may: [...CORE, "src/discovery/", "src/adapters/node/file_system.ts"] },
  "kubelet.ts": { may: [...MODEL, "src/kubelet/", "src/kube/", "src/adapters/node/transport.ts"] },
  "testing.ts": { may: [...PORTABLE, "src/adapters/", "src/testing/", "src/hooks/types.ts"] },
};

function breaches(file: string): string[] {
  const [place, rule] = Object.entries(RULES).find(([place]) => file.startsWith(place)) ?? [];
  if (place === undefined || rule === undefined) return ["it is in no layer"];
  const code = readFileSync(file, "utf8").replace(/\/\*[^]*?\*\/\n|^\s*\/\/.*/gm, "");
  const mayImport = (path: string): boolean =>
    [place, ...rule.may].some((prefix) => path.startsWith(prefix)) &&
    (rule.runtime === true || !path.startsWith("src/follow/linux/"));
  const found = [
    ...code.matchAll(/(?:^(?:import|export|\})[^"'`\n]*\bfrom |\bimport ?\(?)"([^"]+)"/gm),
  ].flatMap(
    ([, name = ""]) => {
      const allowed = name.startsWith(".") ? mayImport(join(dirname(file), name)) : rule.runtime ||
        /^(@bufbuild\/protobuf|@noble\/hashes|valibot|js-yaml|re2js)\b/.test(name);
      return allowed ? [] : `it imports ${name}`;
    },
  );
  const global = /\b(Deno|process|Buffer|globalThis)[.[]\w|\b(require|setImmediate)\(/.exec(code);
  return global && !rule.runtime ? [...found, `it uses ${global[1] ?? global[2]}`] : found;
}

const sources = readdirSync("src", { recursive: true, encoding: "utf8" })
  .filter((name) => name.endsWith(".ts")).map((name) => join("src", name));
const files = [...sources, ...readdirSync(".").filter((name) => name.endsWith(".ts"))];
const lines = files.flatMap((file) => breaches(file).map((breach) => `${file}: ${breach}`));
console.log(lines.join("\n") || `${files.length} files keep to the import rules`);
process.exitCode = lines.length > 0 ? 1 : 0;
