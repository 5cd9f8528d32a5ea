// Tells of prepared claims whose driver the kubelet does not have. Their containers run on, but a
// pod that is deleted stays Terminating, as the kubelet cannot have its claim unprepared. If the
// config has no `dra` left, nothing else would show that: the daemon is ready, and all that it was
// asked to serve is served.

import type { ClaimProblem } from "../../kube/resource_claims.ts";
import type { Environment } from "../environment.ts";

/**
 * A kubelet finds a driver's socket within a second or so. Only a longer wait is worth a warning.
 */
const WARN_AFTER_MS = 10_000;

interface StrandedClaimsOptions {
  readonly driver: string;
  readonly registryDirectory: string;
  readonly environment: Environment;
}

/**
 * The claims of one driver that cannot be unprepared now. It logs once for as long as there are
 * any.
 */
export class StrandedClaims {
  readonly #options: StrandedClaimsOptions;
  #claims: readonly string[] = [];
  #cancelWarning: (() => void) | undefined;

  constructor(options: StrandedClaimsOptions) {
    this.#options = options;
  }

  /** Takes the claims, each as its namespace and name. With none, no timer is left set. */
  set(claims: readonly string[]): void {
    const { driver, environment: { clock, logger } } = this.#options;
    this.#claims = [...new Set(claims)];
    if (claims.length === 0) {
      this.#cancelWarning?.();
      this.#cancelWarning = undefined;
      return;
    }
    this.#cancelWarning ??= clock.after(WARN_AFTER_MS, () => {
      const fields = { driver, claims: this.#claims.length, reason: this.#reason() };
      logger.warn("Pods with claims cannot end", fields);
    });
  }

  list(): ClaimProblem[] {
    return this.#claims.map((claim) => ({
      claim,
      reason: `its pods cannot end: ${this.#reason()}`,
    }));
  }

  #reason(): string {
    const { driver, registryDirectory } = this.#options;
    return `the kubelet does not have the driver ${driver}. If the kubelet is running, mount its ` +
      `plugins_registry at ${registryDirectory} or give it as --registry-directory. The chart looks ` +
      "for it beside hostPaths.podResources";
  }
}
