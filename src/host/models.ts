const MAX_MODELS = 1000;
/** A device chooses its own parts, so there could be any number. */
const MAX_PARTS = 200;

/**
 * The parts, such as nodes, that each model of device has shown. The kernel does not say what is to
 * come, but a device that has all of its model's need not be waited for.
 */
export class Models {
  readonly #models = new Map<string, { readonly parts: Set<string>; isKnown: boolean }>();

  /** @param isComplete Whether this device has surely shown all that it has. */
  note(model: string, parts: readonly string[], isComplete: boolean): void {
    const seen = this.#models.get(model) ?? { parts: new Set(), isKnown: false };
    if (this.#models.size >= MAX_MODELS) this.#models.clear();
    this.#models.set(model, seen);
    // A device with a part that is new to its model is another make under the same numbers.
    const isUsual = seen.isKnown && parts.every((part) => seen.parts.has(part));
    for (const part of parts) if (seen.parts.size < MAX_PARTS) seen.parts.add(part);
    seen.isKnown = (isUsual || isComplete) && seen.parts.size < MAX_PARTS;
  }

  /** Whether a device has been complete since the model last grew, and none has shown more than `parts`. */
  isComplete(model: string, parts: readonly string[]): boolean {
    const seen = this.#models.get(model);
    return seen?.isKnown === true && [...seen.parts].every((part) => parts.includes(part));
  }
}
