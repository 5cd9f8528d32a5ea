// How `explain` and `devices` ask the running daemon for its view: both ends of that socket.
//
// Each daemon has a unix socket in nodeplug's folder below the plugin directory. A client sends one
// word, and gets the explanation in pieces, one JSON line each. With gRPC all the pieces would have
// to be in memory at once, and under 4 MiB.

import { once } from "node:events";
import { chmodSync, existsSync, mkdirSync, readdirSync, readlinkSync, rmSync } from "node:fs";
import { connect, createServer, type Server, type Socket } from "node:net";
import { basename } from "node:path";
import { attempt, codeOf, InputError, messageOf } from "../core/errors.ts";
import { digest } from "../core/ids.ts";
import { jsonLines } from "../core/json_lines.ts";
import { stateDirectory } from "../core/state_files.ts";
import {
  assemble,
  type Explanation,
  type Outline,
  type Piece,
  piecesOf,
} from "../explain/explanation.ts";
import type { CommandProgram } from "./command.ts";

/** The answer to "devices" leaves out the resources, which are most of the work. */
export type Question = "explain" | "devices";

/** What a running daemon has said. */
export interface Answer {
  readonly explanation: Explanation;
  /** How many more daemons of the same program the node has. */
  readonly others: number;
}

// A socket is named CONTAINER-RANDOM.PROGRAM. A unix socket's path has a limit, and this one is
// never longer than that of a plugin's socket, which is known to fit.
const NAME = /^\w{1,7}-\w{6}\.(sock|[\da-f]{5})$/;
const IDLE_MS = 10_000;
const PIECES_A_TURN = 50;

/**
 * The start of a socket's name, made from the mount namespace. A node may have several daemons, and
 * by this a command that `kubectl exec` runs finds the one in its own container.
 */
function home(): string {
  const inode = attempt(() => readlinkSync("/proc/self/ns/mnt").replace(/\D/g, "")) ?? 0;
  return `${Number(inode).toString(36).slice(-7)}-`;
}

/**
 * The end of a socket's name. Programs that call `run` keep their sockets in the same folder as
 * nodeplug does, and each asks only its own daemons.
 */
function extensionOf(program: CommandProgram | undefined): string {
  return program ? digest(program.identity, 5) : "sock";
}

/** The socket on which a daemon explains itself. Only its own user may connect. */
export class ExplainSocket {
  readonly #pluginDirectory: string;
  readonly #extension: string;
  readonly #explain: () => Promise<Outline>;
  readonly #connections = new Set<Socket>();
  #server: Server | undefined;
  #path = "";

  constructor(
    { pluginDirectory, program }: { pluginDirectory: string; program: CommandProgram | undefined },
    explain: () => Promise<Outline>,
  ) {
    this.#extension = extensionOf(program);
    this.#pluginDirectory = pluginDirectory;
    this.#explain = explain;
  }

  /** Listens, unless it does already, or the kubelet has yet to make the plugin directory. */
  async open(): Promise<void> {
    if (existsSync(this.#path) || !existsSync(this.#pluginDirectory)) return;
    const directory = stateDirectory(this.#pluginDirectory), others = socketsIn(directory);
    this.close();
    mkdirSync(directory, { recursive: true });
    const path = this.#path = `${directory}/${home()}${
      Math.random().toString(36).slice(2, 8).padEnd(6, "0")
    }.${this.#extension}`;
    const server = this.#server = createServer((socket) => this.#answer(socket)).listen(path);
    await once(server, "listening");
    server.on("error", () => {}); // A failed accept costs only that connection.
    chmodSync(path, 0o600);
    // A daemon that was killed leaves its socket behind.
    for (const other of others) {
      await dial(other).then(
        (socket) => socket ? socket.destroy() : rmSync(other, { force: true }),
        () => {},
      );
    }
  }

  close(): void {
    this.#server?.close();
    for (const socket of this.#connections) socket.destroy();
    if (this.#path) rmSync(this.#path, { force: true });
  }

  #answer(socket: Socket): void {
    this.#connections.add(socket.once("close", () => this.#connections.delete(socket)));
    socket.on("error", () => {}).setTimeout(IDLE_MS, () => socket.destroy());
    const send = async (question: string): Promise<void> => {
      const outline = await this.#explain();
      let lines: string[] = [];
      const isBrief = question.startsWith("devices");
      for await (const piece of piecesOf(isBrief ? { ...outline, resources: [] } : outline)) {
        lines.push(`${JSON.stringify(piece, (_, value) => value ?? null)}\n`);
        if (lines.length < PIECES_A_TURN) continue;
        if (await new Promise((resolve) => socket.write(lines.join(""), resolve))) return;
        lines = [];
        // The kubelet's calls must not wait behind a large host's explanation.
        await new Promise((resolve) => setImmediate(resolve));
      }
      socket.end(lines.join(""));
    };
    socket.once("data", (data) => send(String(data)).catch(() => socket.destroy()));
  }
}

/**
 * Asks a running daemon of this program, or of nodeplug if there is no program. The one in this
 * container is preferred. It gives undefined if none runs, and "denied" if this user may not ask.
 *
 * @throws {InputError} If one runs and cannot be asked.
 */
export async function askDaemon(
  question: Question,
  { pluginDirectories, program }: {
    pluginDirectories: readonly string[];
    program: CommandProgram | undefined;
  },
): Promise<Answer | "denied" | undefined> {
  const own = home(), isOwn = (path: string): boolean => basename(path).startsWith(own);
  const live: Socket[] = [];
  try {
    const paths = pluginDirectories.map(stateDirectory).flatMap(socketsIn)
      .filter((path) => path.endsWith(`.${extensionOf(program)}`));
    for (const path of paths.sort((a, b) => +isOwn(b) - +isOwn(a))) {
      const socket = await dial(path);
      if (socket) live.push(socket);
    }
    const [socket] = live, pieces: Piece[] = [];
    if (socket === undefined) return undefined;
    socket.setTimeout(IDLE_MS, () => socket.destroy(new Error("it does not answer")));
    socket.write(`${question}\n`);
    for await (const some of jsonLines<Piece>(socket.setEncoding("utf8"))) pieces.push(...some);
    const explanation = assemble(pieces);
    if (!explanation) throw new Error("it hung up, or is of an earlier release");
    return { explanation, others: live.length - 1 };
  } catch (error) {
    if (codeOf(error) === "EACCES") return "denied";
    const reason = messageOf(error);
    throw new InputError(`Cannot ask the running daemon: ${reason}. For a dry run, give --config`);
  } finally {
    for (const socket of live) socket.destroy();
  }
}

function socketsIn(directory: string): string[] {
  try {
    return readdirSync(directory).filter((name) => NAME.test(name)).map((name) =>
      `${directory}/${name}`
    );
  } catch (error) {
    if (codeOf(error) === "EACCES") throw error;
    return [];
  }
}

/** Undefined if nobody serves the socket. */
async function dial(path: string): Promise<Socket | undefined> {
  const socket = connect(path);
  try {
    await once(socket, "connect");
    return socket.on("error", () => {});
  } catch (error) {
    if (codeOf(error) === "ECONNREFUSED" || codeOf(error) === "ENOENT") return undefined;
    throw error;
  }
}
