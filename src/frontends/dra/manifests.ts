// The YAML that `explain` prints for a resource with `dra`: its DeviceClass, and a claim to paste
// into a pod.

import { quote } from "../../core/errors.ts";
import { digest } from "../../core/ids.ts";

/**
 * The name of a resource's DeviceClass, such as zigbee.example.com. The chart makes the same one.
 */
export function deviceClassName(resource: string): string {
  const [domain, name = ""] = resource.split("/");
  const label = name.toLowerCase().replace(/[^a-z\d]+/g, "-");
  // Two resources that differ only in what a DNS name cannot have must not share a class.
  return `${label === name ? name : `${label}-${digest(resource, 8)}`}.${domain}`;
}

/**
 * The DeviceClass that selects a resource's devices, as YAML. It names no driver, since
 * installations that have the same resource under different drivers must share it.
 */
export function deviceClass(resource: string): string {
  return `apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: { name: ${quote(deviceClassName(resource))} }
spec:
  extendedResourceName: ${quote(resource)}
  selectors:
    - cel:
        expression: >-
          device.attributes[device.driver].?resource.orValue("")
          == ${quote(resource)}
`;
}

/**
 * A ResourceClaimTemplate for one of a resource's devices, and what a pod that uses it has, as
 * YAML.
 */
export function claimFor(resource: string): { template: string; inPod: string } {
  const className = deviceClassName(resource),
    name = quote(className.replace(/\..*/, "").slice(-63).replace(/^-/, ""));
  return {
    template: `apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: { name: ${name} }
spec:
  spec:
    devices:
      requests:
        - name: device
          exactly: { deviceClassName: ${quote(className)} }
`,
    inPod: `resourceClaims:
  - name: ${name}
    resourceClaimTemplateName: ${name}
containers:
  - resources: { claims: [{ name: ${name} }] }
`,
  };
}
