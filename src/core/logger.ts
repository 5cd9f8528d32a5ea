/** Values that go with a log message. */
export type LogFields = Readonly<Record<string, string | number | boolean | undefined>>;

/** Where nodeplug reports what it does. `console` is one. */
export interface Logger {
  /** Detail for someone who is tracing a fault. */
  debug(message: string, fields?: LogFields): void;
  /** A normal change of state. */
  info(message: string, fields?: LogFields): void;
  /** Something is missing or was refused, and may need a person. */
  warn(message: string, fields?: LogFields): void;
  /** Something failed. It will be tried again. */
  error(message: string, fields?: LogFields): void;
}

/** A logger that says nothing. */
export const silentLogger: Logger = { debug() {}, info() {}, warn() {}, error() {} };
