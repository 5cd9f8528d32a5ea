// Values in nodeplug's own format that are well formed, but almost surely not what their writer
// meant: a label in `onNodes`, a regular expression where a glob goes, a placeholder that nothing
// fills in. Such a value matches nothing or stays as it was typed, and only a pod that waits would
// show it.
//
// Each function here looks at one value, and returns the cause and the fix, or undefined if it
// finds nothing. native_warnings.ts says which function judges which key.
import { canMatch, isGlob } from "../../core/glob.ts";
import { isDnsName } from "../fields.ts";
import { shown } from "../problems.ts";

/** Says what is wrong with a value, in words that follow the quoted value. */
export type Judge = (text: string) => string | undefined;

/** `$(NAME)` as in a pod's spec, `${NAME}` as in a shell, or `{{ … }}` as in a template. */
const VARIABLE = /\$\(\w+\)|\$\{\w+[^{}]{0,80}\}|\{\{[^{}"]{1,80}\}\}/;
const PLACEHOLDER = /\{[A-Za-z_][\w.-]{0,40}\}/;
/**
 * A variable may well hold braces for its program, as a log format does. Only these are doubted.
 */
const DEVICE_PLACEHOLDER = new RegExp(
  "\\{(index|name|target|id|(host_?|container_?|dev)?paths?|serial(_?number)?|port|address|" +
    "vendor|product|model|dev(ice)?|node|tty|bus|uuid|wwid|group|numa|major|minor)\\}",
  "i",
);
const LIST = "for several, write a list such as [a, b]";

/**
 * A glob without the characters that a backslash escapes, since their writer surely meant those.
 */
function unescaped(glob: string): string {
  return glob.replace(/\\[^dws]/gs, "_");
}

/** A text that a glob would match if each of its wildcards stood for a digit. */
function sampleOf(glob: string): string {
  return glob.replace(/\[[^\]]{1,80}\]|[*?]/g, "0").replaceAll("\\", "");
}

function unfilled(text: string, ...forms: RegExp[]): string | undefined {
  const found = forms.map((form) => form.exec(text)?.[0]).find((found) => found);
  if (found === undefined) return undefined;
  return `is used as it is, since nothing fills in ${shown(found)} here`;
}

/** Any glob, whatever it is for. */
export const glob: Judge = (typed) => {
  const text = unescaped(typed), literal = unfilled(text, VARIABLE, PLACEHOLDER);
  if (literal) return `${literal}; write the value itself, or * for any`;
  if (/^\^|\$$|^\.[*+]|\.\+|\][+{]|\\[dws]|\|/.test(text)) {
    return `looks like a regular expression, but is read as a glob with *, ? and [a-z]; ${LIST}`;
  }
  const range = /\{\d+\.\.\d+\}|\[(\d\d+-\d+|\d-\d\d+)\]/.exec(text)?.[0];
  if (range) {
    return `has ${shown(range)}, but a glob cannot count; [0-9] stands for one digit, so write a ` +
      'list such as ["x[0-9]", "x1[0-5]"]';
  }
  const [, low = "", high = ""] = /\[(\w)-(\w)\]/.exec(text) ?? [];
  return low > high
    ? `matches nothing, as its range runs backwards; write [${high}-${low}]`
    : undefined;
};

export const nodeName: Judge = (typed) => {
  const text = typed.replace(/^!\s*/, "");
  if (/[=:]/.test(text)) {
    return "looks like a label, but is matched against the node's name; list the names, or put " +
      "the label in the DaemonSet's nodeSelector";
  }
  const isName = isDnsName(sampleOf(text.toLowerCase()));
  return glob(text) ??
    (isName
      ? undefined
      : `matches no node, as a node's name is letters and digits joined by "-" or "."; ${LIST}, ` +
        'and for any ending "*"');
};

export const interfaceName: Judge = (text) => {
  if (text.includes("#")) {
    return 'is taken whole for an interface\'s name, as "#" selects no range of virtual functions ' +
      "here; name the interface alone, and choose among its functions with address or exclude";
  }
  return glob(text) ??
    (/^[\w.-]+$/.test(sampleOf(text))
      ? undefined
      : `is not the name of a network interface; give one that /sys/class/net shows, and ${LIST}`);
};

/** A PCI address that has passed the schema. */
export const pciAddress: Judge = (text) => {
  const slot = /:([^:*]+)\.[^:]*$/.exec(text.toLowerCase())?.[1];
  const isSlot = !slot || /[[\\]/.test(slot) || canMatch(slot, ["01", "0123456789abcdef"]);
  return isSlot
    ? undefined
    : "matches no function, as the number before the dot is in hex and at most 1f; see lspci -D";
};

export const physicalFunction: Judge = (text) =>
  text.includes(":") ? pciAddress(text) : interfaceName(text);

/**
 * The name of a driver or a subsystem. `isOnBoard` is for the drivers of a board's own devices,
 * whose names can have a comma, as "qcom,geni" has.
 */
export const kernelName = (isOnBoard: boolean): Judge => (text) => {
  if (/\.ko(\.\w+)?$/.test(text)) return "is a module's file; give the driver's name, without .ko";
  const isSeveral = isOnBoard ? /, |=/.test(text) : /[,;=]/.test(text);
  return glob(text) ?? (isSeveral ? `is taken whole for one name; ${LIST}` : undefined);
};

export const usbPort: Judge = (text) => {
  const fix = "write the port as nodeplug scan prints it";
  if (
    /^[\da-f]{2}:[\da-f]{2}\.\d-/i.test(text) || /^[\da-f:]*[A-F][\dA-Fa-f:]*\.\d-usbv/.test(text)
  ) {
    return `matches no port, as a controller's address is in full and in lower case; ${fix}`;
  }
  const numbers = text.split(/-usbv[23]-/).at(-1) ?? "";
  if (!isGlob(text) && /(^|[-.])0/.test(numbers)) {
    return `matches no port, as ports count from 1, and lsusb's device number is not one; ${fix}`;
  }
  return glob(text);
};

/** An interface of a device that `usb` selects. */
export const usbInterface: Judge = (text) =>
  /^(0x)?0?9(\/|$)/i.test(text) ? "is a hub's class, and usb selects no hub; use hub" : undefined;

/** An entry of `nodes`, or a key of `containerPath`. */
export const nodeEntry: Judge = (text) =>
  glob(text) ?? (text.includes(",") ? `is taken whole for one name; ${LIST}` : undefined);

/** Docker's "host:container:permissions", or several paths in one value. */
function joinedPaths(text: string): string | undefined {
  return /[:,;\s]\/|:(ro|[rwm]{1,3})$/.test(text)
    ? "is taken whole for one path; give each path an entry of its own, and options their own keys"
    : undefined;
}

/** A glob for device files. */
export const devicePath: Judge = (text) => {
  if (/^\/(sys|proc)\//.test(text) && !/^\/proc\/[^/]+\/root\//.test(text)) {
    return "can hold no device file; use mounts to give a pod a file, or sysfs to select a device";
  }
  // "/dev/spidev0.*" is a sound glob, so only a letter before the dot is doubted.
  if (/^\/dev\/[^/]*[a-z]\.\*$/i.test(text)) {
    return 'matches only names with a dot, as it is a glob; write "*" for any ending';
  }
  return glob(text) ?? joinedPaths(text);
};

/** A device's path in the container. The schema has refused placeholders other than its three. */
export const containerPath: Judge = (text) => {
  const literal = unfilled(text, VARIABLE, /%[a-z]$/), fix = "use {index}, {name} or {target}";
  if (literal) return `${literal}; ${fix}`;
  return /[*?]/.test(text)
    ? `is no glob, so its wildcard stays in the name; ${fix}`
    : joinedPaths(text);
};

/** Either path of a mount. */
export const mountPath: Judge = (text) => {
  const literal = unfilled(text, VARIABLE, PLACEHOLDER, /\$[A-Z_]{2,}/);
  if (literal) return `${literal}; a mount is the same for each device, so write the path in full`;
  return /[*?]/.test(text)
    ? "is no glob, so its wildcard stays in the name; list each path, or mount their directory"
    : joinedPaths(text);
};

/**
 * The value of the environment variable `name`. `own` is the variable that describes the devices.
 */
export const variable = (name: string, own: string): Judge => (text) => {
  const bare = [...text.matchAll(/\$(\w+)/g)]
    .find(([, other]) => other === name || other === "NODE_NAME" || other === "HOME");
  const inherited = bare
    ? `is used as it is, since nothing fills in ${shown(bare[0])} here`
    : unfilled(text, VARIABLE);
  if (inherited) return `${inherited}; write the value in full, or set it in the pod's own env`;
  const literal = unfilled(text, DEVICE_PLACEHOLDER);
  return literal && `${literal}; the container finds its devices' IDs, paths and serials in ${own}`;
};

/** The name of an attribute, in a `sysfs` selector for these subsystems. */
export const attributeName = (subsystems: readonly string[]): Judge => (name) => {
  const isOnlyIn = (form: RegExp): boolean =>
    subsystems.length > 0 && subsystems.every((subsystem) => form.test(subsystem));
  if (/^(ID_[A-Z_]+|DEV(NAME|PATH|TYPE)|SUBSYSTEM|DRIVER|KERNEL)$/.test(name)) {
    return "is a property of udev's, and no file in sysfs; udevadm info -a shows the attributes";
  }
  if (name === "driver" || name === "subsystem") {
    return `is a link in sysfs, which has no text; use the selector's own key ${name}`;
  }
  if (/^(uevent|driver_override|config|vpd|rom)$/.test(name) && isOnlyIn(/^pci$/)) {
    return "is never read, since it can block; select the function with pci";
  }
  if (/^id(Vendor|Product)$/.test(name) && isOnlyIn(/^(tty|hidraw|video4linux|block|input)$/)) {
    return "belongs to the USB device, which is too far above to be read; select it with usb";
  }
  return undefined;
};
