// Reads the credentials for the API server, from a pod's service account or from a kubeconfig that
// has a token or a client certificate.

import { load } from "js-yaml";
import { Buffer } from "node:buffer";
import { X509Certificate } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { isIP } from "node:net";
import { dirname, resolve } from "node:path";
import { checkServerIdentity, type ConnectionOptions } from "node:tls";
import * as v from "valibot";
import type { ApiIdentity } from "../../core/api_server.ts";
import { attempt, codeOf, quote } from "../../core/errors.ts";

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";

/** Where the API server is, and who nodeplug is to it. */
interface Credentials {
  readonly server: URL;
  readonly token: string | undefined;
  /** Options for `node:https`. */
  readonly tls: {
    readonly ca: string | undefined;
    readonly cert?: string | undefined;
    readonly key?: string | undefined;
    readonly rejectUnauthorized?: boolean;
  } & ServerName;
}

type ServerName = Pick<ConnectionOptions, "servername" | "checkServerIdentity">;

/**
 * Where to find the credentials. With no `kubeconfig`, they are those of the pod's service account.
 */
export interface CredentialSource {
  readonly kubeconfig: string | undefined;
  readonly env: Readonly<Record<string, string | undefined>>;
}

const fields = v.nullish(v.record(v.string(), v.unknown()), {});
const named = <Key extends string>(key: Key) =>
  v.nullish(v.array(v.object({ name: v.string(), ...v.entriesFromList([key], fields) })), []);
const kubeconfigSchema = v.object({
  "current-context": v.nullish(v.string()),
  contexts: named("context"),
  clusters: named("cluster"),
  users: named("user"),
});

/**
 * Reads the credentials afresh, as tokens and certificates are replaced while nodeplug runs.
 *
 * @throws With the cause. No message quotes a file's content.
 */
export function readCredentials({ kubeconfig, env }: CredentialSource): Credentials {
  if (kubeconfig !== undefined) return fromKubeconfig(kubeconfig);
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = "443" } = env;
  if (!host || !existsSync(`${SERVICE_ACCOUNT}/token`)) {
    throw new Error("there is no service account token; upgrade the chart, or give --kubeconfig");
  }
  return {
    server: new URL(`https://${host.includes(":") ? `[${host}]` : host}:${port}`),
    token: read(`${SERVICE_ACCOUNT}/token`).trim(),
    tls: { ca: read(`${SERVICE_ACCOUNT}/ca.crt`) },
  };
}

/** The node that a pod's token is bound to, or that a kubelet's certificate is for. */
export function identityOf({ token, tls: { cert } }: Credentials): ApiIdentity {
  const subject = cert && attempt(() => new X509Certificate(cert).subject);
  const kubelet = /^CN=system:node:(.+)$/m.exec(subject ?? "")?.[1];
  const claims = Buffer.from(token?.split(".")[1] ?? "", "base64url").toString();
  const { name, uid } = attempt(() => JSON.parse(claims)["kubernetes.io"].node) ?? {};
  return { node: kubelet ?? name, nodeUid: uid, isKubelet: kubelet !== undefined };
}

function fromKubeconfig(path: string): Credentials {
  const refuse = (why: string): never => {
    throw new Error(`${path} ${why}`);
  };
  const text = read(path);
  const file = attempt(() => v.parse(kubeconfigSchema, load(text))) ??
    refuse("is not a kubeconfig");
  const { contexts, clusters, users } = file;
  const wanted = file["current-context"] || (contexts.length === 1 && contexts[0]?.name);
  const { context } = contexts.find(({ name }) => name === wanted) ??
    refuse("has no current context");
  const { cluster } = clusters.find(({ name }) => name === context.cluster) ??
    refuse("lacks the cluster of its current context");
  const { user = {} } = users.find(({ name }) => name === context.user) ?? {};
  const other = ["exec", "auth-provider", "username"].find((key) => user[key]);
  if (other) refuse(`signs in by ${quote(other)}; nodeplug takes a token or a client certificate`);
  // Going round the proxy in silence would reach nothing, or take a way that the operator has ruled
  // out.
  if (cluster["proxy-url"]) {
    refuse('has a "proxy-url"; nodeplug connects directly, so give it a kubeconfig without one');
  }

  const textOf = (value: unknown): string | undefined => value ? String(value) : undefined;
  const fileOf = (name: unknown): string | undefined =>
    name ? read(resolve(dirname(path), String(name))) : undefined;
  const pem = (from: Record<string, unknown>, key: string): string | undefined =>
    from[`${key}-data`] ? atob(String(from[`${key}-data`])) : fileOf(from[key]);
  const server = attempt(() => new URL(String(cluster.server)));
  return {
    server: server?.protocol === "https:" ? server : refuse("has no https:// server"),
    token: (fileOf(user.tokenFile) ?? textOf(user.token))?.trim(),
    tls: {
      ca: pem(cluster, "certificate-authority"),
      cert: pem(user, "client-certificate"),
      key: pem(user, "client-key"),
      ...serverName(textOf(cluster["tls-server-name"])),
      rejectUnauthorized: cluster["insecure-skip-tls-verify"] !== true,
    },
  };
}

/**
 * TLS cannot carry an IP address as the server's name, so an address is only looked for in the
 * certificate.
 */
function serverName(name: string | undefined): ServerName {
  if (name === undefined) return {};
  if (!isIP(name)) return { servername: name };
  return { servername: "", checkServerIdentity: (_, cert) => checkServerIdentity(name, cert) };
}

function read(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch (cause) {
    throw new Error(`${path} cannot be read: ${codeOf(cause)}`, { cause });
  }
}
