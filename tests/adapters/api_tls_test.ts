// Which API servers nodeplug trusts. The runtimes differ here, so these run on each of them.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { test } from "node:test";
import { createApiServer } from "../../src/adapters/node/api_server.ts";
import { patience, temporaryFolder } from "../support/serving.ts";

/** Serves on loopback with a certificate for `names`. It is signed by "middle", which "root" signed. */
async function serve(names) {
  const folder = temporaryFolder(), at = (name) => `${folder.path}/${name}`;
  const certify = (name, signer, ...extensions) =>
    execFileSync("openssl", [
      ..."req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split(" "),
      ...["-subj", `/CN=${name}`, "-keyout", at(`${name}.key`), "-out", at(name)],
      ...signer ? ["-CA", at(signer), "-CAkey", at(`${signer}.key`)] : [],
      ...extensions.flatMap((extension) => ["-addext", extension]),
    ], { stdio: "ignore" });
  certify("root");
  certify("middle", "root");
  certify("sibling", "root");
  certify("server", "middle", `subjectAltName=${names}`, "basicConstraints=CA:FALSE");
  const read = (name) => readFileSync(at(name), "utf8");
  const tls = { cert: read("server") + read("middle"), key: read("server.key") };
  const server = createServer(tls, (_, response) => response.end());
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    /** The status of a request, with these keys for the cluster in the kubeconfig. */
    async get(keys) {
      const cluster = { server: `https://127.0.0.1:${server.address().port}`, ...keys };
      const contexts = [{ name: "x", context: { cluster: "c" } }];
      writeFileSync(at("config"), JSON.stringify({ clusters: [{ name: "c", cluster }], contexts }));
      const api = createApiServer({ kubeconfig: at("config"), env: {} });
      try {
        const request = { method: "GET", path: "/", accept: "*/*", signal: patience() };
        const { status, body } = await api.send(request);
        await body.toArray();
        return status;
      } finally {
        api.close();
      }
    },
    [Symbol.dispose]() {
      server.close().closeAllConnections();
      folder[Symbol.dispose]();
    },
  };
}

test("a cluster's CA may be an intermediate, but not another one of the same root", async () => {
  using server = await serve("IP:127.0.0.1");
  assert.equal(await server.get({ "certificate-authority": "middle" }), 200);
  assert.equal(await server.get({ "certificate-authority": "root" }), 200);
  await assert.rejects(server.get({ "certificate-authority": "sibling" }), /issuer/i);
});

test("tls-server-name is a name or an address, and the certificate must have it", async () => {
  using server = await serve("DNS:api.test,IP:192.0.2.7,IP:2001:db8::7");
  const get = (name, ca = "root") =>
    server.get({ "certificate-authority": ca, "tls-server-name": name });
  for (const name of ["api.test", "192.0.2.7", "2001:db8::7"]) assert.equal(await get(name), 200);
  for (const name of [undefined, "other.test", "192.0.2.8", "2001:db8::8"]) {
    await assert.rejects(get(name), /does not match|not valid for/);
  }
  await assert.rejects(get("192.0.2.7", "sibling"), /issuer/i);
});

test("a kubeconfig with a proxy is refused, and the proxy's password is not quoted", async () => {
  using server = await serve("IP:127.0.0.1");
  const keys = { "certificate-authority": "root" };
  await assert.rejects(
    server.get({ ...keys, "proxy-url": "http://me:secret@proxy.invalid" }),
    ({ message }) => /has a "proxy-url"/.test(message) && !/secret/.test(message),
  );
  assert.equal(await server.get({ ...keys, "proxy-url": "" }), 200);
});
