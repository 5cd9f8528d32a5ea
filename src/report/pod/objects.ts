// The fields of Kubernetes' objects that tell why a pod waits, as the API server gives them.

/** What every object has. */
export interface Named {
  readonly metadata: {
    readonly name: string;
    readonly namespace?: string;
    readonly uid?: string;
    readonly labels?: Readonly<Record<string, string>>;
    readonly creationTimestamp?: string;
    readonly deletionTimestamp?: string;
  };
}

export interface Container {
  readonly restartPolicy?: string;
  readonly resources?: { readonly limits?: Readonly<Record<string, string>> };
}

interface ContainerStatus {
  readonly name: string;
  readonly state?: {
    readonly running?: object;
    readonly waiting?: { readonly reason?: string; readonly message?: string };
  };
}

export interface Requirement {
  readonly key: string;
  readonly operator: string;
  readonly values?: readonly string[];
}

export interface Taint {
  readonly key?: string;
  readonly value?: string;
  readonly effect?: string;
}

export interface Pod extends Named {
  readonly spec: {
    readonly nodeName?: string;
    readonly containers: readonly Container[];
    readonly initContainers?: readonly Container[];
    readonly resourceClaims?: readonly {
      readonly name: string;
      readonly resourceClaimName?: string;
      readonly resourceClaimTemplateName?: string;
    }[];
    readonly nodeSelector?: Readonly<Record<string, string>>;
    readonly tolerations?: readonly (Taint & { readonly operator?: string })[];
    readonly affinity?: {
      readonly nodeAffinity?: {
        readonly requiredDuringSchedulingIgnoredDuringExecution?: {
          readonly nodeSelectorTerms: readonly {
            readonly matchExpressions?: readonly Requirement[];
            readonly matchFields?: readonly Requirement[];
          }[];
        };
      };
    };
  };
  readonly status: {
    readonly phase?: string;
    readonly reason?: string;
    readonly message?: string;
    readonly conditions?: readonly { readonly type: string; readonly message?: string }[];
    readonly containerStatuses?: readonly ContainerStatus[];
    readonly initContainerStatuses?: readonly ContainerStatus[];
    readonly resourceClaimStatuses?: readonly {
      readonly name: string;
      readonly resourceClaimName?: string;
    }[];
  };
}

export interface Node extends Named {
  readonly spec: { readonly taints?: readonly Taint[] };
  readonly status: { readonly allocatable?: Readonly<Record<string, string>> };
}

/** The CEL expressions that a device must meet. */
type Selectors = readonly { readonly cel?: { readonly expression: string } }[];

/** What one request of a claim asks for, or one of its alternatives. */
export interface DeviceRequest {
  readonly deviceClassName: string;
  readonly allocationMode?: "ExactCount" | "All";
  readonly count?: number;
  readonly selectors?: Selectors;
  readonly adminAccess?: boolean;
}

export interface ResourceClaim extends Named {
  readonly spec: {
    readonly devices?: {
      readonly requests?: readonly {
        readonly exactly?: DeviceRequest;
        readonly firstAvailable?: readonly DeviceRequest[];
      }[];
    };
  };
  readonly status?: {
    readonly allocation?: {
      readonly devices?: {
        readonly results?: readonly {
          readonly driver: string;
          readonly pool: string;
          readonly device: string;
          readonly adminAccess?: boolean;
        }[];
      };
    };
  };
}

interface DeviceClass extends Named {
  readonly spec: { readonly selectors?: Selectors; readonly extendedResourceName?: string };
}

interface Event extends Named {
  readonly type?: string;
  readonly message?: string;
  readonly lastTimestamp?: string | null;
}

/**
 * A pod, and what else of the cluster bears on it. A list is undefined if the user may not read it.
 */
export interface Surroundings {
  readonly pod: Pod;
  readonly nodes: readonly Node[] | undefined;
  /** Those of the pod's namespace, as are the templates. */
  readonly claims: readonly ResourceClaim[] | undefined;
  readonly templates: readonly Named[] | undefined;
  readonly classes: readonly DeviceClass[] | undefined;
  /** Those about the pod. */
  readonly events: readonly Event[] | undefined;
  /** The nodes whose daemons were not asked, or did not answer. */
  readonly unheard?: readonly string[];
}

/**
 * The name of the ResourceClaim behind one of a pod's claims. One from a template has none until it
 * is made.
 */
export function claimNameOf(
  { status }: Pod,
  claim: { name: string; resourceClaimName?: string },
): string | undefined {
  return claim.resourceClaimName ??
    status.resourceClaimStatuses?.find(({ name }) => name === claim.name)?.resourceClaimName;
}

/** The names of those of a pod's ResourceClaims that have one. */
export function claimNamesOf(pod: Pod): string[] {
  return (pod.spec.resourceClaims ?? []).flatMap((claim) => claimNameOf(pod, claim) ?? []);
}

/** The name of a main container of a pod that is not running now, if there is one. */
export function stoppedContainerOf({ status }: Pod): string | undefined {
  return status.containerStatuses?.find(({ state }) => !state?.running)?.name;
}
