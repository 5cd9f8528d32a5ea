import assert from "node:assert/strict";
import process from "node:process";
import { test } from "node:test";
import fc from "fast-check";
import { denialFor, isDenial, isList, programFor } from "../../src/follow/program.ts";
import {
  DEFAULT_RULES,
  devicesOf,
  formatRule,
  joinRules,
  parseRule,
  ruleChanges,
} from "../../src/follow/rules.ts";

const RUNS = { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? 300) };

/** Runs a device program as the kernel would, and refuses what its verifier would. */
function interpret(code, { type, major, minor, access }) {
  const view = new DataView(code.buffer), CONTEXT = Symbol(), registers = [undefined, CONTEXT];
  const words = [access << 16 | { block: 1, char: 2 }[type], major, minor];
  const read = (
    register,
  ) => (assert.equal(typeof registers[register], "number"), registers[register]);
  for (let at = 0;; at += 8) {
    const op = code[at], to = code[at + 1] & 0xf, from = code[at + 1] >> 4;
    const offset = view.getInt16(at + 2, true), value = view.getInt32(at + 4, true);
    if (op === 0x95) return read(0);
    if (op === 0xb7) registers[to] = value;
    else if (op === 0x57) registers[to] = read(to) & value;
    else if (op === 0x55) {
      assert.ok(offset > 0 && at + (offset + 1) * 8 < code.length, "a jump leaves the program");
      if (read(to) !== value) at += offset * 8;
    } else {
      assert.deepEqual([op, registers[from], [0, 4, 8].includes(offset)], [0x61, CONTEXT, true]);
      registers[to] = words[offset / 4];
    }
  }
}

const allows = (rules, { type, major, minor, access }) =>
  rules.some((rule) =>
    rule.type === type && (rule.major ?? major) === major && (rule.minor ?? minor) === minor &&
    [1, 2, 4].every((bit) => !(access & bit) || rule.access & bit)
  );

// A few values, so that rules and accesses meet, with the largest that Linux has.
const type = fc.constantFrom("char", "block");
const major = fc.constantFrom(0, 1, 188, 189, 4095),
  minor = fc.constantFrom(0, 1, 3, 256, 2 ** 20 - 1);
const orAny = (number) => fc.option(number, { nil: undefined, freq: 4 });
const access = fc.integer({ min: 1, max: 7 });
const request = fc.record({ type, major, minor, access: fc.integer({ min: 0, max: 7 }) });
const rules = fc.array(fc.record({ type, major: orAny(major), minor: orAny(minor), access }), {
  maxLength: 20,
});
const exactRules = fc.array(fc.record({ type, major, minor, access }), { maxLength: 10 });

test("a program allows just what its rules allow", () => {
  const verdicts = [0, 0];
  fc.assert(
    fc.property(rules, fc.array(request, { minLength: 30, maxLength: 30 }), (rules, requests) => {
      const { code } = programFor(rules);
      for (const one of requests) {
        const verdict = interpret(code, one);
        assert.equal(verdict, +allows(rules, one));
        verdicts[verdict]++;
      }
    }),
    RUNS,
  );
  assert.ok(Math.min(...verdicts) > RUNS.numRuns, `too few of one verdict: ${verdicts}`);
});

test("a program's name fits the kernel's, and is the same only for the same rules", () => {
  fc.assert(
    fc.property(rules, rules, (a, b) => {
      const nameOf = (rules) => programFor(joinRules(rules)).name, name = nameOf(a);
      assert.deepEqual([/^\w{1,15}$/.test(name), isList(name)], [true, true]);
      assert.equal(nameOf(a.toReversed()), name);
      const text = (rules) => joinRules(rules).map(formatRule).join();
      assert.equal(nameOf(b) === name, text(a) === text(b));
    }),
    RUNS,
  );
});

test("a denial refuses any access to its devices, and allows all others", () => {
  const verdicts = [0, 0];
  fc.assert(
    fc.property(exactRules, request, (revoked, asked) => {
      const { name, code } = denialFor(revoked), verdict = interpret(code, asked);
      assert.equal(verdict, +!revoked.some((rule) => devicesOf(rule) === devicesOf(asked)));
      assert.deepEqual([isDenial(name), isList(name), name.length], [true, false, 15]);
      verdicts[verdict]++;
    }),
    RUNS,
  );
  assert.ok(verdicts.every((count) => count > 0));
});

test("the writes to a cgroup v1 lead to the wanted rules, and then there are none", () => {
  fc.assert(
    fc.property(exactRules, exactRules, (had, given) => {
      const [actual, wanted] = [had, given].map((own) => joinRules([...DEFAULT_RULES, ...own]));
      const { deny, allow } = ruleChanges(actual, wanted);
      const denied = (rule) => deny.find((d) => devicesOf(d) === devicesOf(rule))?.access ?? 0;
      const written = allow.map((rule) => parseRule(formatRule(rule)));
      const after = joinRules([
        ...actual.map((r) => ({ ...r, access: r.access & ~denied(r) })),
        ...written,
      ]);
      assert.deepEqual(after.map(formatRule), wanted.map(formatRule));
      assert.deepEqual(ruleChanges(after, wanted), { deny: [], allow: [] });
    }),
    RUNS,
  );
});

test("a default that the runtime left out is not added on cgroup v1", () => {
  const withoutTun = DEFAULT_RULES.filter(({ minor }) => minor !== 200);
  assert.deepEqual(ruleChanges(withoutTun, DEFAULT_RULES), { deny: [], allow: [] });
});
