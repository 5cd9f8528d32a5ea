// smarter-device-manager takes the flags of Go's glog, and its image passes two of them. They say
// only where its log goes and how much is in it, so they are taken and ignored.

const SWITCHES = ["logtostderr", "alsologtostderr"];
const TEXTS = ["stderrthreshold", "vmodule", "log_backtrace_at", "log_dir", "log_link"];
const NUMBERS = ["v", "logbuflevel"];

/** Tells the parser which of them are followed by a value. */
export const GLOG_OPTIONS: Readonly<Record<string, { type: "string" }>> = Object.fromEntries(
  [...TEXTS, ...NUMBERS].map((name) => [name, { type: "string" }]),
);

/** Whether glog would take this flag. A bare `-v` is someone's guess at another flag. */
export function isGlogFlag(name: string, value: string | undefined): boolean {
  if (SWITCHES.includes(name)) return /^(true|false|[tf01])$/i.test(value ?? "true");
  if (NUMBERS.includes(name)) return /^[-+]?\d+$/.test(value ?? "");
  return TEXTS.includes(name) && value !== undefined && !value.startsWith("--");
}
