import assert from "node:assert/strict";
import * as fs from "node:fs";
import process from "node:process";
import { test } from "node:test";
import { createNodeTransport } from "../../mod.ts";
import { Kubelet } from "../../testing.ts";
import { eventually, placesIn, ROOT, run, RUNTIMES, start } from "../support/process.ts";
import { temporaryFolder } from "../support/serving.ts";

const sockets = ({ transport, pluginDirectory }) => transport.sockets(pluginDirectory);

/** Registers the tests that every way of running nodeplug must pass. */
export function blackBox(runtime) {
  const nodeplug = (...args) => [...RUNTIMES[runtime], ...args];

  // Making a node needs root, so links to the harmless ones stand in for devices.
  const scenario = (name, body) =>
    test(`${runtime}: ${name}`, async () => {
      using folder = temporaryFolder();
      const dir = folder.path, config = `${dir}/config.yaml`, pluginDirectory = `${dir}/plugins`;
      const podResourcesSocket = `${dir}/pod-resources/kubelet.sock`;
      await using kubelet = new Kubelet({
        transport: createNodeTransport(),
        pluginDirectory,
        podResourcesSocket,
      });
      const yaml = (...lines) =>
        `domain: t.io\nresources:\n${lines.map((l) => `  ${l}\n`).join("")}`;
      const flags = ["--config", config, ...placesIn(dir)];
      const write = (...lines) => fs.writeFileSync(config, yaml(...lines));
      await body({
        dir,
        config,
        kubelet,
        flags,
        yaml,
        write,
        serve: (...more) => start(nodeplug(...flags, ...more)),
      });
    });

  scenario(
    "waits for the kubelet and the device, follows hot-plug, and exits cleanly",
    async ({ dir, kubelet, write, serve }) => {
      write(`s: { path: ${dir}/dev/by-id/* }`);
      await using daemon = serve("--listen", "127.0.0.1:0");
      const { listen } = await daemon.logged(/Starting/);
      const get = (path) =>
        fetch(`http://${listen}${path}`).then(async (r) => [r.status, await r.text()]);
      assert.equal(
        (await daemon.logged(/Waiting for the plugin/)).directory,
        kubelet.pluginDirectory,
      );
      await daemon.logged(/Waiting for a device/);
      assert.deepEqual([(await get("/health"))[0], (await get("/readyz"))[0]], [200, 503]);

      await kubelet.start();
      await kubelet.waitFor("t.io/s", { capacity: 0 });
      const path = `${dir}/dev/by-id/a`;
      for (let round = 0; round < 2; round++) {
        fs.mkdirSync(`${dir}/dev/by-id`, { recursive: true });
        fs.symlinkSync("/dev/null", path);
        await kubelet.waitFor("t.io/s", { healthy: [path] });
        const pod = await kubelet.admit({ "t.io/s": 1 });
        assert.deepEqual(pod.nodes, [{ path, containerPath: path, permissions: "rw" }]);
        pod.release();
        fs.rmSync(`${dir}/dev`, { recursive: true });
        await kubelet.waitFor("t.io/s", { unhealthy: [path] });
        await kubelet.restart();
      }
      await daemon.logged(/Registered/, 3);
      assert.deepEqual(await get("/readyz"), [200, "ok\n"]);
      const [, metrics] = await get("/metrics");
      assert.match(metrics, /^nodeplug_devices\{resource="t.io\/s",health="unhealthy"\} 1$/m);
      assert.match(metrics, /^nodeplug_allocations_total\{resource="t.io\/s"\} 2$/m);

      const { code, stderr } = await daemon.stop("SIGTERM");
      assert.deepEqual([code, stderr, sockets(kubelet)], [0, "", ["kubelet.sock"]]);
    },
  );

  scenario(
    "a standby takes over after kill -9, and a restart clears the dead socket",
    async ({ kubelet, write, serve }) => {
      write("z: { path: /dev/zero, count: 2 }");
      await kubelet.start();
      await using first = serve();
      const { healthy } = await kubelet.waitFor("t.io/z");
      await using second = serve();
      await second.logged(/Standing by/);
      await first.stop("SIGKILL");
      await second.logged(/Registered/);
      await second.stop("SIGKILL");
      await kubelet.waitFor("t.io/z", { connected: false });
      await using _ = serve();
      await kubelet.waitFor("t.io/z", { healthy });
      assert.equal(sockets(kubelet).length, 2);
    },
  );

  scenario(
    "reloads on an edit, a ConfigMap's swap and SIGHUP, and outlives a broken file",
    async ({ dir, config, kubelet, yaml, write, serve }) => {
      const zero = (count) => [`z: { path: /dev/zero, count: ${count} }`, "n: { path: /dev/null }"];
      const swap = (count) => {
        fs.mkdirSync(`${dir}/..${count}`);
        fs.writeFileSync(`${dir}/..${count}/config.yaml`, yaml(...zero(count)));
        fs.symlinkSync(`..${count}`, `${dir}/..tmp`);
        fs.renameSync(`${dir}/..tmp`, `${dir}/..data`);
      };
      swap(1);
      fs.symlinkSync("..data/config.yaml", config);
      await kubelet.start();
      await using daemon = serve();
      await kubelet.waitFor("t.io/z", { capacity: 1 });
      swap(2);
      await kubelet.waitFor("t.io/z", { capacity: 2 });
      write("z: { path: /dev/zero, cou");
      assert.match((await daemon.logged(/Cannot reload/)).reason, /config.yaml:\d+:\d+/);
      assert.equal(kubelet.view("t.io/z").allocatable, 2);
      write(...zero(3));
      await kubelet.waitFor("t.io/z", { capacity: 3, registrations: 1 });
      daemon.child.kill("SIGHUP");
      await daemon.logged(/Reloaded/, 3);
      assert.equal(kubelet.view("t.io/n").registrations, 1);
    },
  );

  scenario("takes other plugins' flags, environment and default file", async ({ dir, kubelet }) => {
    await kubelet.start();
    const cdi = `--cdi-directory=${dir}/cdi`;
    await using _hostdev = start(
      nodeplug("-devs", "/dev/zero:r", `--plugin-directory=${kubelet.pluginDirectory}`, cdi),
    );
    fs.writeFileSync(
      `${dir}/config.yaml`,
      "devices: [{ name: null-node, groups: [{ paths: [{ path: /dev/null }] }] }]",
    );
    const env = {
      DOMAIN: "squat.ai",
      LISTEN: "127.0.0.1:0",
      PLUGIN_DIRECTORY: kubelet.pluginDirectory,
    };
    await using _generic = start(nodeplug(cdi), { cwd: dir, env });
    await kubelet.waitFor("hostdev.k8s.io/dev_zero", { healthy: ["/dev/zero"] });
    await kubelet.waitFor("squat.ai/null-node", { allocatable: 1 });
  });

  scenario(
    "takes smarter-device-manager's flags and default file, with hot-plug and reload",
    async ({ dir, kubelet }) => {
      const write = (count) =>
        fs.writeFileSync(
          `${dir}/config/conf.yaml`,
          `- { devicematch: tty, nummaxdevices: ${count} }`,
        );
      for (const name of ["config", "dev"]) fs.mkdirSync(`${dir}/${name}`);
      write(1);
      await kubelet.start();
      const places = ["--host-root", dir, ...placesIn(dir)];
      await using daemon = start(nodeplug("-logtostderr=true", "-v=0", ...places), { cwd: dir });
      await daemon.logged(/nothing under \/dev matches/);
      fs.mkdirSync(`${dir}/dev/usb`);
      fs.writeFileSync(`${dir}/dev/usb/tty0`, "");
      await kubelet.waitFor("smarter-devices/usb_tty0", { healthy: ["0"] });
      write(2);
      await kubelet.waitFor("smarter-devices/usb_tty0", { healthy: ["0", "1"] });
      fs.rmSync(`${dir}/dev/usb`, { recursive: true });
      await kubelet.waitFor("smarter-devices/usb_tty0", { unhealthy: ["0", "1"] });
    },
  );

  scenario(
    "explain names the holder, as text and as JSON",
    async ({ kubelet, flags, write, serve }) => {
      write("z: { path: [/dev/zero, /dev/no-such-node] }");
      await kubelet.start();
      await using _ = serve();
      await kubelet.waitFor("t.io/z");
      await kubelet.admit({ "t.io/z": 1 }, { name: "web" });
      const { stdout } = await run(nodeplug("explain", "z", ...flags));
      assert.match(
        stdout,
        /^Warning[^]*no-such-node: it does not exist[^]*limits: \{ t.io\/z: 1 \}[^]*by pod default\/web/,
      );
      assert.ok(!stdout.includes("\x1b"));
      const { resources } = JSON.parse((await run(nodeplug("explain", "--json", ...flags))).stdout);
      assert.equal(resources[0].devices[0].holders[0].pod, "web");
    },
  );

  scenario(
    "devices is a table of the daemon's view, or of a dry run",
    async ({ kubelet, flags, write, serve }) => {
      write("z: { path: /dev/zero, count: 3 }", "n: { path: /dev/null }");
      await kubelet.start();
      await using _ = serve();
      await kubelet.waitFor("t.io/z");
      await kubelet.admit({ "t.io/z": 2 }, { name: "web" });
      const table = [
        "RESOURCE   MODEL   SERIAL/ADDRESS   WHERE       STATE        POD",
        "t.io/z     -       -                /dev/zero   in use 2/3   default/web",
        "t.io/n     -       -                /dev/null   free         -",
      ].join("\n");
      const own = ["--plugin-directory", kubelet.pluginDirectory], env = { COLUMNS: "" };
      await eventually(async () =>
        assert.deepEqual(await run(nodeplug("devices", ...own), { env }), {
          code: 0,
          stdout: table,
          stderr: "",
        })
      );
      const dry = await run(nodeplug("devices", ...flags), { env });
      assert.deepEqual([dry.stdout, dry.stderr], [
        table,
        "This is a dry run, not a daemon's view\n",
      ]);
      const { hardware, unoffered } = JSON.parse(
        (await run(nodeplug("devices", "--all", "-o", "json", ...own))).stdout,
      );
      assert.equal(
        "node" in hardware[0],
        false,
        "it would replace the name that kubectl nodeplug adds",
      );
      assert.deepEqual(hardware.map(({ id, free }) => [id, free]), [["/dev/zero", 1], [
        "/dev/null",
        1,
      ]]);
      assert.equal(
        unoffered.some(({ files }) => files.includes("/dev/fuse")),
        fs.existsSync("/dev/fuse"),
      );
    },
  );

  scenario(
    "explain with no config is the daemon's own view",
    async ({ kubelet, config, flags, write, serve }) => {
      write("z: { path: /dev/zero }");
      await kubelet.start();
      await using daemon = serve("--domain", "flag.io");
      await kubelet.admit({ [(await daemon.logged(/Registered/)).resource]: 1 }, { name: "web" });
      const env = { NODEPLUG_PLUGIN_DIRECTORY: kubelet.pluginDirectory };
      const json = async (...more) =>
        JSON.parse((await run(nodeplug("explain", "--json", ...more), { env })).stdout);
      const own = await eventually(json), dry = await json(...flags, "--domain", "flag.io");
      assert.deepEqual([own.daemon.config, own.resources[0].status.state, dry.daemon], [
        config,
        "registered",
        null,
      ]);
      assert.deepEqual(
        { ...own, daemon: null, resources: [{ ...own.resources[0], status: null }] },
        dry,
      );
      const state = `${kubelet.pluginDirectory}/nodeplug`,
        socket = fs.readdirSync(state).find((n) => n.endsWith(".sock"));
      assert.equal(fs.statSync(`${state}/${socket}`).mode & 0o777, 0o600);

      write("other: { path: /dev/null }");
      const strict = async (...more) =>
        (await run(nodeplug("explain", "--strict", ...flags, ...more))).code;
      assert.deepEqual([await strict(), await strict("--domain", "flag.io")], [0, 1]);
      await daemon.stop("SIGTERM");
      assert.equal(fs.existsSync(`${state}/${socket}`), false);

      await kubelet.stop();
      const unchecked = await run(nodeplug("explain", "--strict", ...flags));
      assert.equal(unchecked.code, 1);
      assert.match(unchecked.stderr, /^Cannot check the IDs that pods hold/);
    },
  );

  scenario(
    "a start on a broken file serves the last good one, until clean",
    async ({ kubelet, config, flags, write, serve }) => {
      write("z: { path: /dev/zero, count: 2 }");
      await kubelet.start();
      await using first = serve();
      await first.logged(/Registered/);
      write("z: { path: /dev/zero, count: 3 }");
      await first.logged(/Reloaded/);
      await first.stop("SIGKILL");
      await kubelet.waitFor("t.io/z", { connected: false });

      write("z: { path: /dev/zero, cuont: 4 }");
      await using second = serve();
      assert.match((await second.logged(/last good one serves/)).reason, /:3:25: Unknown key/);
      await kubelet.waitFor("t.io/z", { allocatable: 3 });
      write("z: { path: /dev/zero, count: 4 }");
      await kubelet.waitFor("t.io/z", { allocatable: 4 });
      const clean = () => run(nodeplug("clean", "--force", ...flags.slice(2)));
      assert.match((await clean()).stderr, /^Cannot clean while nodeplug runs/);
      await second.stop("SIGKILL");
      assert.equal((await clean()).code, 0);
      assert.deepEqual(fs.readdirSync(kubelet.pluginDirectory), ["kubelet.sock"]);
      fs.writeFileSync(config, "resources: [");
      assert.equal((await serve().ended).code, 1);
    },
  );

  scenario(
    "validate checks files, standard input and flags, for every node",
    async ({ dir, config, yaml, write }) => {
      write("a: { path: /dev/tty* }", "b: { path: /dev/ttyS0 }");
      fs.writeFileSync(`${dir}/bad`, yaml("a: { path: /dev/a, onNodes: elsewhere, count: x }"));
      const both = await run(nodeplug("validate", `${dir}/bad`, config));
      assert.deepEqual([both.code, both.stderr.split(" ")[0]], [1, `${dir}/bad:3:49:`]);
      assert.match(
        both.stdout,
        /^Warning: t.io\/b can never have a device.*\n.* is valid, with 2 resources$/,
      );
      const piped = start(nodeplug("validate", "--strict", "-"));
      piped.child.stdin.end(fs.readFileSync(config));
      assert.deepEqual([
        (await piped.ended).code,
        (await run(nodeplug("validate", config, config))).code,
      ], [
        1,
        0,
      ]);
      const device = "{ name: ab, groups: [{ paths: [{ path: /dev/a }] }] }";
      assert.match(
        (await run(nodeplug("validate", "--device", device))).stdout,
        /--domain squat.ai[^]*is valid/,
      );
      assert.equal(
        (await run(nodeplug("validate", "--device", device, "--listen", "x:y"))).code,
        1,
      );
    },
  );

  scenario(
    "a setting that would stop the next start is not the last good config",
    async ({ config, kubelet, serve }) => {
      const write = (line) =>
        fs.writeFileSync(
          config,
          `devices: [{ name: ab, groups: [{ paths: [{ path: /dev/zero }] }] }]\n${line}\n`,
        );
      write("listen: 127.0.0.1:0");
      await kubelet.start();
      await using first = serve();
      await first.logged(/Registered/);
      write("listen: 127.0.0.1:0\nlog-level: verbose");
      assert.match((await first.logged(/Cannot reload|Reloaded/)).reason, /log level "verbose"/);
      await first.stop("SIGKILL");
      write("listen: eighty");
      await using second = serve();
      assert.match((await second.logged(/last good one serves/)).reason, /"eighty"/);
    },
  );

  scenario(
    "the last good config outlasts its directory, and serves when the default file is gone",
    async ({ dir, config, kubelet, flags, write }) => {
      write("z: { path: /dev/zero }");
      await kubelet.start();
      const serve = () => start(nodeplug(...flags.slice(2)), { cwd: dir });
      const configs = `${kubelet.pluginDirectory}/nodeplug/configs`;
      const kept = () => eventually(() => assert.match(fs.readdirSync(configs)[0], /yaml$/));
      await using first = serve();
      await first.logged(/Registered/);
      await kept();
      fs.rmSync(`${kubelet.pluginDirectory}/nodeplug`, { recursive: true });
      await kubelet.restart();
      await kept();
      await first.stop("SIGKILL");
      fs.rmSync(config);
      await using second = serve();
      assert.match((await second.logged(/last good one serves/)).reason, /does not exist/);
      write("z: { path: /dev/zero, count: 2 }");
      await kubelet.waitFor("t.io/z", { allocatable: 2 });
    },
  );

  scenario(
    "explain and the last good config go by generic-device-plugin's PLUGIN_DIRECTORY",
    async ({ config, kubelet, flags }) => {
      fs.writeFileSync(
        config,
        "devices: [{ name: ab, groups: [{ paths: [{ path: /dev/zero }] }] }]",
      );
      await kubelet.start();
      const env = { PLUGIN_DIRECTORY: kubelet.pluginDirectory, LISTEN: "127.0.0.1:0" };
      const serve = () => start(nodeplug(...flags.slice(0, 2), ...flags.slice(4)), { env });
      await using first = serve();
      await first.logged(/Registered/);
      const explain = async () => (await run(nodeplug("explain"), { env })).stdout;
      await eventually(async () => assert.match(await explain(), /running daemon/), { tries: 5 });
      await first.stop("SIGKILL");
      fs.writeFileSync(config, "devices: [");
      await using second = serve();
      await second.logged(/last good one serves/);
    },
  );

  scenario(
    "explain finds a daemon in the longest plugin directory",
    async ({ dir, flags, write }) => {
      write("z: { path: /dev/zero }");
      const place = ["--plugin-directory", `${dir}/`.padEnd(77, "p")];
      fs.mkdirSync(place[1]);
      await using _ = start(nodeplug(...flags, ...place));
      await eventually(() => assert.match(`${fs.readdirSync(`${place[1]}/nodeplug`)}`, /\.so/));
      assert.match((await run(nodeplug("explain", ...place))).stdout, /running daemon/);
      place[1] += "p";
      assert.match(
        (await run(nodeplug("validate", ...flags, ...place))).stderr,
        /1 bytes too long/,
      );
    },
  );

  scenario("explain says when it may not ask the daemon", async ({ kubelet, write, serve }) => {
    write("z: { path: /dev/zero }");
    await kubelet.start();
    await using daemon = serve();
    await daemon.logged(/Registered/);
    const state = `${kubelet.pluginDirectory}/nodeplug`;
    // Without these capabilities, root is held to a file's mode too.
    const asUser = process.getuid() === 0
      ? ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
      : [];
    const words = [
      ...asUser,
      ...nodeplug("explain", "--plugin-directory", kubelet.pluginDirectory),
    ];
    const socket = await eventually(() =>
      fs.realpathSync(`${state}/${fs.readdirSync(state).find((name) => name.endsWith(".sock"))}`)
    );
    for (const path of [socket, state]) {
      fs.chmodSync(path, 0);
      const { stderr } = await run(words);
      fs.chmodSync(path, 0o700);
      assert.match(stderr, /^This user may not ask a running daemon/);
    }
  });

  scenario("validate holds each node to the limits", async ({ config, write }) => {
    const big = (name, more) => `${name}: { path: /dev/${name}, count: 40000, ${more} }`;
    const code = async (
      ...lines
    ) => (write(...lines), (await run(nodeplug("validate", config))).code);
    assert.equal(await code(big("a", "onNodes: a"), big("b", "onNodes: b")), 0);
    assert.equal(await code(big("a", "onNodes: a"), big("b", "onNodes: [a, b]")), 1);
    assert.equal(await code(big("a", "onNodes: lab-1"), big("b", "onNodes: lab-*")), 1);
    assert.equal(await code(big("a", "onNodes: a"), big("b", "")), 1);
  });

  scenario("validate takes no empty name for the default file", async ({ dir, write }) => {
    write("z: { path: /dev/zero }");
    assert.equal((await run(nodeplug("validate", ""), { cwd: dir })).code, 2);
  });

  scenario("bad input gets one message and no stack", async ({ dir, config, flags, write }) => {
    write("z: { path: /dev/zero, cuont: 2 }");
    fs.writeFileSync(`${dir}/utf16`, "\ufeffresources: {}", "utf16le");
    for (
      const [args, code, message] of [
        [flags, 1, `${config}:3:25: Unknown key "cuont"; did you mean "count"?\n`],
        [
          ["explain", "--config", `${dir}/utf16`],
          1,
          `Cannot read the config "${dir}/utf16": save it as UTF-8\n`,
        ],
        [
          ["explain", "--config", "/dev/zero"],
          1,
          "/dev/zero: The config is larger than the limit of 256 KiB\n",
        ],
        [
          ["explain", "--devs", `${config}:r`],
          1,
          `--devs: Cannot use "${config}": it is not a device file\n`,
        ],
        [
          ["--confg", "x"],
          2,
          'Unknown flag "--confg"; did you mean --config?\nSee nodeplug serve --help\n',
        ],
      ]
    ) assert.deepEqual(await run(nodeplug(...args)), { code, stdout: "", stderr: message });
  });

  scenario("tells systemd once it is ready, with no kubelet yet", async ({ dir, flags, write }) => {
    write("z: { path: /dev/zero }");
    fs.writeFileSync(`${dir}/systemd-notify`, `#!/bin/sh\necho "$@" > ${dir}/told`, {
      mode: 0o755,
    });
    await using _ = start(nodeplug(...flags), {
      env: { NOTIFY_SOCKET: `${dir}/notify`, PATH: dir },
    });
    await eventually(() => assert.equal(fs.readFileSync(`${dir}/told`, "utf8"), "--ready\n"));
  });

  scenario("the demo, scan and --version work", async ({ config, flags }) => {
    const demo = await run(nodeplug("demo"));
    assert.deepEqual([demo.code, demo.stderr], [0, ""]);
    assert.match(
      demo.stdout,
      /is made up[^]*lights +Zigbee Dongle, at \/dev\/stick +Z-Wave Stick, at \/dev\/ttyUSB0[^]*default\/demo[^]*back in/,
    );
    assert.deepEqual(demo.stdout.split("\n").filter(({ length }) => length > 80), []);
    fs.writeFileSync(config, (await run(nodeplug("scan"))).stdout);
    const { resources } = JSON.parse((await run(nodeplug("explain", "--json", ...flags))).stdout);
    assert.equal(resources.some(({ name }) => name.endsWith("/fuse")), fs.existsSync("/dev/fuse"));
    const { entries } = JSON.parse((await run(nodeplug("scan", "--json"))).stdout);
    assert.deepEqual(
      entries.filter(({ status }) => status === "offered").map((e) => `nodeplug.local/${e.name}`),
      resources.map(({ name }) => name),
    );
    assert.deepEqual(Object.keys(entries[0]), [
      "status",
      "name",
      "about",
      "reason",
      "hardware",
      "shared",
      "config",
    ]);
    const { version } = JSON.parse(fs.readFileSync(`${ROOT}/package.json`, "utf8"));
    assert.equal((await run(nodeplug("--version"))).stdout, version);
  });
}
