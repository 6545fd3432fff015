"""What the controller, queue admins and users may do."""

from collections.abc import Iterable

from kuota.api import resources
from kuota.api.config import Configuration
from kuota.api.crds import DEFINITIONS, crd_name
from kuota.api.documents import Json
from kuota.api.meta import Resource
from kuota.install import aggregation, kinds
from kuota.install.hooks import CONFIGURATIONS, FORMER_MUTATING_NAME
from kuota.jobs.jobset import JobSet
from kuota.jobs.kubeflow import MPIJob
from kuota.jobs.private_runtime import TrainJob
from kuota.jobs.ray import RayCluster, RayJob
from kuota.jobs.registry import Frameworks
from kuota.jobs.trainjob import CLUSTER_RUNTIMES, RUNTIMES

ACCOUNT = "kuota"
EXTENSION_LABEL = "kuota.dev/aggregate-to-controller"
_READ = "get list watch"
_WRITE = "create update patch delete"
_QUEUEING = [definition.resource for definition in DEFINITIONS]
_INSIGHT = aggregation.INSIGHT.partition("/")[0]


def username(namespace: str) -> str:
    return f"system:serviceaccount:{namespace}:{ACCOUNT}"


def access_objects(config: Configuration, frameworks: Frameworks) -> list[Json]:
    namespace = config.namespace
    subjects = [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": namespace}]

    def binding(name: str, role: Json, within: str = "") -> Json:
        ref = {"apiGroup": kinds.ROLES.group, "kind": role["kind"], "name": role["metadata"]["name"]}
        kind = kinds.ROLE_BINDINGS if within else kinds.CLUSTER_ROLE_BINDINGS
        return kind.new(name, within, roleRef=ref, subjects=subjects)

    secret = config.internal_cert_management.webhook_secret_name
    own_namespace = [
        *_rules("get", [resources.SECRETS]),  # MultiKueue's kubeconfigs can have any name.
        *_rules("patch", [resources.SECRETS], only=[secret]),
        *_rules("create", [resources.SECRETS]),
        *_rules(f"{_READ} create patch", [resources.CONFIG_MAPS]),  # usage records
        *_rules("create patch delete", [resources.JOBS]),  # the probe for mutable resources
    ]
    roles = [
        kinds.CLUSTER_ROLES.new("kuota-controller", rules=_controller_rules(frameworks)),
        kinds.CLUSTER_ROLES.new(
            "kuota-extensions", aggregationRule={"clusterRoleSelectors": [{"matchLabels": {EXTENSION_LABEL: "true"}}]}
        ),
        kinds.ROLES.new("kuota-controller", namespace, rules=own_namespace),
        kinds.ROLES.new(
            "kuota-election",
            config.leader_election.resource_namespace or namespace,
            rules=_rules("get create patch", [resources.LEASES]),
        ),
    ]
    return [
        kinds.SERVICE_ACCOUNTS.new(ACCOUNT, namespace),
        *roles,
        *(binding(role["metadata"]["name"], role, role["metadata"].get("namespace", "")) for role in roles),
        binding("kuota-aggregation", kinds.ROLES.new("extension-apiserver-authentication-reader"), "kube-system"),
        *_roles_for_people(),
        kinds.ROLES.new("kuota-usage-reader", namespace, rules=_rules("get list", [resources.CONFIG_MAPS])),
    ]


def _controller_rules(frameworks: Frameworks) -> list[Json]:
    queued = [kind.resource for kind in frameworks.enabled]
    owners = [*(kind.resource for kind in frameworks.known), *frameworks.refused, kinds.REPLICA_SETS, kinds.CRON_JOBS]
    made = [resources.WORKLOADS, resources.POD_TEMPLATES, resources.PROVISIONING_REQUESTS, RUNTIMES]
    watched = [
        resources.NAMESPACES,
        resources.LIMIT_RANGES,
        resources.RUNTIME_CLASSES,
        resources.PRIORITY_CLASSES,
        resources.CRDS,
        resources.PODS,
        resources.NODES,
        resources.VOLUMES,
        resources.VOLUME_CLAIMS,
        resources.DISRUPTION_BUDGETS,
    ]
    return [
        *_rules(_READ, [*watched, *_QUEUEING, *queued, *made]),
        *_rules("get", [owner for owner in owners if owner not in queued]),
        *_rules(_READ, [CLUSTER_RUNTIMES]),
        # To resize a TrainJob, its JobSet and Trainer's snapshot of its runtime are deleted and built again.
        *_rules("get delete", [JobSet.resource, resources.CONFIG_MAPS] if TrainJob in frameworks.enabled else []),
        *_rules("delete", [resources.JOBS] if MPIJob in frameworks.enabled else []),  # a launcher with the old slots
        # Only as a dry run, to learn whether Trainer has seen a TrainJob's private runtime.
        *_rules("create", [TrainJob.resource] if TrainJob in frameworks.enabled else []),
        *_rules("patch", [RayCluster.resource] if RayJob in frameworks.enabled else []),  # to remove idle workers
        *({"apiGroups": [group], "resources": ["*"], "verbs": ["get"]} for _, _, group in frameworks.external),
        *_rules("patch", _QUEUEING),
        *_rules("patch delete", list(dict.fromkeys([*queued, resources.PODS]))),
        *_rules("create patch delete", made),
        # A pod of any kind of job is marked Failed if it is pinned to a node that has failed.
        *_rules("patch", [*_QUEUEING, *queued, resources.PODS], "/status"),
        *_rules("update", [resources.WORKLOADS], "/status"),
        # OpenShift asks for this of whoever makes an owner reference that blocks deletion.
        *_rules("update", [*made, *queued], "/finalizers"),
        *_rules("create", [resources.EVENTS, resources.TOKEN_REVIEWS, resources.ACCESS_REVIEWS]),
        *_rules("get patch", [kinds.API_SERVICES], only=list(aggregation.NAMES)),
        *(rule for kind, name in CONFIGURATIONS for rule in _rules("get update patch", [kind], only=[name])),
        *_rules("get delete", [resources.MUTATING_HOOKS], only=[FORMER_MUTATING_NAME]),
        *_rules("patch", [resources.CRDS], only=[crd_name(resource) for resource in _QUEUEING]),
    ]


def _roles_for_people() -> list[Json]:
    def pending(*plurals: str) -> Json:
        return {
            "apiGroups": [aggregation.VISIBILITY_GROUP],
            "resources": [f"{p}/pendingworkloads" for p in plurals],
            "verbs": ["get"],
        }

    def insight(verb: str, *plurals: str) -> Json:
        return {"apiGroups": [_INSIGHT], "resources": list(plurals), "verbs": [verb]}

    asking = [insight("get", "explanations", "overviews"), insight("create", "previews")]
    admin = [
        *_rules(f"{_READ} {_WRITE}", _QUEUEING),
        pending("clusterqueues", "localqueues"),
        *asking,
        insight("get", "clusteroverviews", "nodeoverviews"),
    ]
    user = [*_rules(_READ, [resources.LOCAL_QUEUES, resources.WORKLOADS]), pending("localqueues"), *asking]
    shared = [
        resources.CLUSTER_QUEUES,
        resources.COHORTS,
        resources.FLAVORS,
        resources.TOPOLOGIES,
        resources.WORKLOAD_PRIORITIES,
    ]
    user_role = kinds.CLUSTER_ROLES.new("kuota-user", rules=user)
    user_role["metadata"]["labels"] = {"rbac.authorization.k8s.io/aggregate-to-view": "true"}
    return [
        kinds.CLUSTER_ROLES.new("kuota-admin", rules=admin),
        user_role,
        kinds.CLUSTER_ROLES.new("kuota-queue-viewer", rules=_rules(_READ, shared)),
        kinds.CLUSTER_ROLES.new("kuota-metrics-reader", rules=[{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]),
    ]


def _rules(verbs: str, on: Iterable[Resource], suffix: str = "", only: list[str] | None = None) -> list[Json]:
    by_group: dict[str, set[str]] = {}
    for resource in on:
        by_group.setdefault(resource.group, set()).add(resource.plural + suffix)
    narrowed = {"resourceNames": only} if only else {}
    return [
        {"apiGroups": [group], "resources": sorted(plurals), **narrowed, "verbs": verbs.split()}
        for group, plurals in sorted(by_group.items())
    ]
