"""The webhook registrations. Each sees only what it must, so an outage blocks no unrelated object."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import json

from kuota.api import names, resources
from kuota.api.config import Configuration
from kuota.api.documents import Json, dig, to_json
from kuota.api.meta import Resource
from kuota.install import kinds
from kuota.jobs.base import SuspendableJob
from kuota.jobs.pods import Pod
from kuota.jobs.registry import Frameworks

# Mutating configurations run in the order of their names, and a hook that did not match is not tried again.
# So kuota's comes last, and sees the queue labels that other tools add.
MUTATING_NAME, VALIDATING_NAME = "zzz-kuota", "kuota"
CONFIGURATIONS = ((resources.MUTATING_HOOKS, MUTATING_NAME), (resources.VALIDATING_HOOKS, VALIDATING_NAME))
FORMER_MUTATING_NAME = "kuota"  # An upgrade deletes it.
UNLABELLED_HOOK = "unlabelled-jobs.kuota.dev"
# It refuses PodTemplates that have its name as a label, which shows that an API server has the registration.
PROBE_HOOK = "default-queue-probe.kuota.dev"
CONVERT_PATH, JOBS_PATH, QUEUES_PATH = "/convert", "/jobs", "/queues"
WORKLOADS_PATH, NEW_PODS_PATH, PODS_PATH = "/workloads", "/new-pods", "/running-pods"
UNHELD_PATH, MISPLACED_LABEL_PATH, PROBE_PATH = "/unheld-jobs", "/misplaced-queue-label", "/probe"

# Kinds that are not queued themselves, with the templates in which a queue label does take effect.
TEMPLATES_OF = {
    kinds.CRON_JOBS: ("spec.jobTemplate", "spec.jobTemplate.spec.template"),
    kinds.DAEMON_SETS: ("spec.template",),
    kinds.REPLICA_SETS: ("spec.template",),
    kinds.REPLICATION_CONTROLLERS: ("spec.template",),
}

_NAME_LABEL = "kubernetes.io/metadata.name"
_CREATING = "request.operation == 'CREATE'"


def _differs(*paths: str) -> str:
    return " || ".join(f"object.?{path} != oldObject.?{path}" for path in paths)


class Endpoint(NamedTuple):
    """Where the API server finds the webhooks: at a URL, or else behind a Service."""

    url: str | None
    namespace: str
    service: str
    port: int
    ca_bundle: str  # in base64; empty in a manifest, since the controller fills it in

    @property
    def reference(self) -> Json:
        return {"namespace": self.namespace, "name": self.service, "port": self.port}

    def client_config(self, path: str) -> Json:
        where: Json = {"url": self.url.rstrip("/") + path} if self.url else {"service": self.reference | {"path": path}}
        return where | ({"caBundle": self.ca_bundle} if self.ca_bundle else {})


def default_queue_namespaces(registration: Json | None) -> set[str]:
    """Those in which a mutating configuration looks for unlabelled jobs."""
    hook = next((hook for hook in dig(registration, "webhooks", []) if hook["name"] == UNLABELLED_HOOK), None)
    test = dig(hook, "namespaceSelector.matchExpressions", [{}])[-1]
    return set(test["values"]) if (test.get("key"), test.get("operator")) == (_NAME_LABEL, "In") else set()


def set_default_queue_namespaces(registration: Json, config: Configuration, namespaces: Iterable[str]) -> None:
    listed = sorted(namespaces)
    test = {"key": _NAME_LABEL} | ({"operator": "In", "values": listed} if listed else {"operator": "DoesNotExist"})
    for hook in dig(registration, "webhooks", []):
        if hook["name"] == PROBE_HOOK:
            hook["namespaceSelector"] = {"matchExpressions": [test]}
        elif hook["name"] == UNLABELLED_HOOK:
            hook["namespaceSelector"] = selector = to_json(config.managed_namespaces)
            if not config.manage_jobs_without_queue_name:
                selector["matchExpressions"] = [*selector.get("matchExpressions", []), test]


class Registrations:
    def __init__(self, config: Configuration, frameworks: Frameworks, endpoint: Endpoint, username: str) -> None:
        self._config, self._frameworks, self._endpoint = config, frameworks, endpoint
        self._labelled = {"objectSelector": _has(names.QUEUE), "namespaceSelector": to_json(config.managed_namespaces)}
        self._queued = [kind.resource for kind in frameworks.enabled] + frameworks.refused
        # The field manager matters where people share the controller's identity, as on a laptop.
        self._not_ours = (
            f"request.userInfo.username != {json.encode(username).decode()}"
            f" || dyn(request.options).?fieldManager.orValue('') != '{names.FIELD_MANAGER}'"
        )

    def mutating(self, with_default_queue: Iterable[str] = ()) -> Json:
        """The running controller keeps the namespaces of the hook for unlabelled jobs up to date."""
        config, frameworks, labelled, queued = self._config, self._frameworks, self._labelled, self._queued
        edited = _differs("spec", "metadata.?labels", "metadata.?annotations", "metadata.?ownerReferences")
        concerns_us = f"({self._not_ours}) && ({edited})"
        # Where only the default queue catches unlabelled jobs, those that stay unlabelled are children or are older.
        owned = "true" if config.manage_jobs_without_queue_name else "has(oldObject.metadata.ownerReferences)"
        hooks = [
            # These are two, since the API server converts the whole object in order to test any condition.
            self._hook("jobs.kuota.dev", JOBS_PATH, _rules(queued, operations=["CREATE"])) | labelled,
            self._hook("job-edits.kuota.dev", JOBS_PATH, _rules(queued, operations=["UPDATE"]), concerns_us) | labelled,
            self._hook(
                UNLABELLED_HOOK,
                JOBS_PATH,
                _rules(kind.resource for kind in frameworks.unlabelled),
                f"{_CREATING} || ({owned} && {concerns_us})",
            )
            | {"objectSelector": _has(names.QUEUE, "DoesNotExist")},
            self._hook("new-pods.kuota.dev", NEW_PODS_PATH, _rules([resources.PODS], operations=["CREATE"]))
            | {"objectSelector": _has(names.POD_SET)},
            self._hook(PROBE_HOOK, PROBE_PATH, _rules([resources.POD_TEMPLATES], operations=["CREATE"]))
            | {"objectSelector": _has(PROBE_HOOK)},
        ]
        # Each is called again if another tool changes the object after it, so each must be idempotent.
        hooks = [hook | {"reinvocationPolicy": "IfNeeded"} for hook in hooks]
        registration = resources.MUTATING_HOOKS.new(MUTATING_NAME, webhooks=hooks)
        set_default_queue_namespaces(registration, config, with_default_queue)
        return registration

    def validating(self) -> Json:
        queues = [
            resource._replace(version="*")
            for resource in (
                resources.FLAVORS,
                resources.TOPOLOGIES,
                resources.CLUSTER_QUEUES,
                resources.COHORTS,
                resources.LOCAL_QUEUES,
                resources.ADMISSION_CHECKS,
                resources.MULTIKUEUE_CONFIGS,
                resources.MULTIKUEUE_CLUSTERS,
            )
        ]
        workload_edited = _differs("spec", "status", "metadata.?labels", "metadata.?annotations")
        guarded = (f"metadata.?{part}[?'{key}']" for part, keys in names.POD_ACCOUNT_KEYS.items() for key in keys)
        was, now = (
            f"{root}.spec.?schedulingGates.orValue([]).exists(g, g.name == '{names.QUOTA_GATE}')"
            for root in ("oldObject", "object")
        )
        relabelled = f"{_differs(*guarded)} || {was} != {now}"
        hooks = [
            self._hook(
                "queues.kuota.dev",
                QUEUES_PATH,
                _rules(queues),
                f"{_CREATING} || {_differs('spec', 'metadata.?annotations')}",
            ),
            self._hook(
                "workloads.kuota.dev",
                WORKLOADS_PATH,
                _rules([resources.WORKLOADS], "status"),
                f"({self._not_ours}) && ({_CREATING} || {workload_edited})",
            ),
            self._hook(
                "running-pods.kuota.dev",
                PODS_PATH,
                _rules([resources.PODS], "resize", operations=["UPDATE"]),
                f"request.?subResource.orValue('') == 'resize' || (({self._not_ours}) && ({relabelled}))",
            )
            | {"objectSelector": _has(names.POD_SET)},
            # Validation follows all mutation, whatever the names. A job that is held causes no call.
            self._hook(
                "unheld-jobs.kuota.dev", UNHELD_PATH, _rules(self._queued, operations=["CREATE"]), self._unheld()
            )
            | self._labelled,
            self._hook(
                "misplaced-queue-label.kuota.dev",
                MISPLACED_LABEL_PATH,
                _rules(TEMPLATES_OF),
                f"{_misplaced_label('object')} && ({_CREATING} || !({_misplaced_label('oldObject')}))",
            )
            | self._labelled,
        ]
        return resources.VALIDATING_HOOKS.new(VALIDATING_NAME, webhooks=hooks)

    def _unheld(self) -> str:
        """True unless the object is plainly suspended or gated."""
        held = []
        for kind in self._frameworks.enabled:
            if issubclass(kind, SuspendableJob):
                test = f"{_optional('object', kind.suspend_path)}.orValue(false) == true"
            elif kind is Pod:
                test = (
                    f"object.metadata.labels[?'{names.MANAGED}'].orValue('') == 'true'"
                    f" && object.spec.?schedulingGates.orValue([]).exists(g, g.name == '{names.ADMISSION_GATE}')"
                )
            else:
                continue
            held.append(f"(request.kind.kind == '{kind.resource.kind}' && {test})")
        return f"!({' || '.join(held) or 'false'})"

    def _hook(self, name: str, path: str, rules: list[Json], condition: str = "") -> Json:
        return {
            "name": name,
            "clientConfig": self._endpoint.client_config(path),
            "rules": rules,
            **({"matchConditions": [{"name": "concerns-kuota", "expression": condition}]} if condition else {}),
            "admissionReviewVersions": ["v1"],
            "failurePolicy": "Fail",
            "sideEffects": "NoneOnDryRun",
        }


def _optional(root: str, path: str) -> str:
    return ".?".join((root, *path.split(".")))


def _misplaced_label(root: str) -> str:
    """Whether the object has a queue label and none of its templates does."""

    def labelled(path: str) -> str:
        return f"{_optional(root, path)}[?'{names.QUEUE}'].hasValue()"

    paths = sorted({path for paths in TEMPLATES_OF.values() for path in paths})
    return " && !".join([labelled("metadata.labels"), *(labelled(f"{path}.metadata.labels") for path in paths)])


def _has(label: str, operator: str = "Exists") -> Json:
    return {"matchExpressions": [{"key": label, "operator": operator}]}


def _rules(of: Iterable[Resource], subresource: str = "", operations: list[str] | None = None) -> list[Json]:
    return [
        {
            "apiGroups": [kind.group],
            "apiVersions": [kind.version],
            "resources": [kind.plural, *([f"{kind.plural}/{subresource}"] if subresource else [])],
            "operations": operations or ["CREATE", "UPDATE"],
        }
        for kind in of
    ]
