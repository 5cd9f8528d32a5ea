import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { test } from "node:test";
import { createApiServer } from "../../src/adapters/node/api_server.ts";
import { readCredentials } from "../../src/adapters/node/credentials.ts";
import { patience, temporaryFolder } from "../support/serving.ts";

const kubeconfig = (cluster, user) =>
  JSON.stringify({
    clusters: [{ name: "c", cluster }],
    users: [{ name: "u", user }],
    contexts: [{ name: "x", context: { cluster: "c", user: "u" } }],
  });

test("a request has the credentials as they are now, and goes only to a server that is trusted", async () => {
  using folder = temporaryFolder();
  const at = (name) => `${folder.path}/${name}`;
  execFileSync("openssl", [
    ..."req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=system:node:n1"
      .split(" "),
    ...["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", at("key"), "-out", at("crt")],
  ], { stdio: "ignore" });
  const cert = readFileSync(at("crt"), "utf8");
  const tls = {
    cert,
    key: readFileSync(at("key")),
    ca: cert,
    requestCert: true,
    rejectUnauthorized: false,
  };
  const server = createServer(tls, async (request, response) => {
    const { method, url, headers: { authorization }, socket: { authorized } } = request;
    response.end([method, url, authorization, authorized, ...await request.toArray()].join(" "));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const cluster = { server: `https://127.0.0.1:${server.address().port}/k8s/` };
  const trusting = { ...cluster, "certificate-authority-data": btoa(cert) };
  const api = createApiServer({ kubeconfig: at("config"), env: {} });
  const send = async (method, body) => {
    const response = await api.send({
      method,
      path: "/x",
      accept: "*/*",
      body,
      signal: patience(),
    });
    return (await response.body.toArray()).join("");
  };
  try {
    writeFileSync(at("config"), kubeconfig(trusting, { tokenFile: "token" }));
    const bound = `a.${btoa('{"kubernetes.io":{"node":{"name":"n2","uid":"7"}}}')}.b`;
    for (const token of ["first", bound]) {
      writeFileSync(at("token"), `${token}\n`);
      assert.equal(await send("DELETE", '"é"'), `DELETE /k8s/x Bearer ${token} false "é"`);
    }
    assert.deepEqual(api.identity(), { node: "n2", nodeUid: "7", isKubelet: false });
    writeFileSync(
      at("config"),
      kubeconfig(trusting, { "client-certificate": "crt", "client-key": "key" }),
    );
    assert.equal(await send("GET"), "GET /k8s/x  true");
    assert.deepEqual(api.identity(), { node: "n1", nodeUid: undefined, isKubelet: true });
    writeFileSync(at("config"), kubeconfig(cluster, { token: "secret" }));
    await assert.rejects(send("GET"), /self.signed/);
  } finally {
    api.close();
    server.close().closeAllConnections();
  }
});

test("credentials that cannot be used are refused with the cause, and are not quoted", () => {
  using folder = temporaryFolder();
  const path = `${folder.path}/config`, cluster = { server: "https://127.0.0.1:1" };
  const read = (
    text,
  ) => (writeFileSync(path, text), readCredentials({ kubeconfig: path, env: {} }));
  assert.throws(() => read("token: secret\n  x: ["), /^Error: \S+ is not a kubeconfig$/);
  assert.throws(() => read("contexts: []"), /has no current context/);
  assert.throws(() => read(kubeconfig(cluster, { exec: {} })), /signs in by "exec"/);
  assert.throws(() => read(kubeconfig({ server: "http://127.0.0.1:1" }, {})), /no https/);
  assert.throws(
    () => read(kubeconfig(cluster, { tokenFile: "none" })),
    /none cannot be read: ENOENT/,
  );
  assert.equal(read(`\ufeff${kubeconfig(cluster, { token: "t" })}\r\n`).token, "t");
  assert.throws(() => readCredentials({ env: {} }), /no service account token/);
});
