"""The webhook registrations. Each sees only what it must, so an outage blocks no unrelated object."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import json

from kuota.api import names, resources
from kuota.api.config import Configuration
from kuota.api.documents import Json, to_json
from kuota.api.meta import Resource
from kuota.jobs.registry import Frameworks

CONFIGURATION_NAME = "kuota"
UNLABELLED_HOOK = "unlabelled-jobs.kuota.dev"
CONVERT_PATH, JOBS_PATH, QUEUES_PATH = "/convert", "/jobs", "/queues"
WORKLOADS_PATH, PODS_PATH = "/workloads", "/running-pods"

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


def unlabelled_namespaces(config: Configuration, with_default_queue: Iterable[str]) -> Json:
    """The selector of the namespaces in which a job without a queue label is queued."""
    selector = to_json(config.managed_namespaces)
    if not config.manage_jobs_without_queue_name:
        listed = sorted(with_default_queue)
        test = {"operator": "In", "values": listed} if listed else {"operator": "DoesNotExist"}
        selector["matchExpressions"] = [*selector.get("matchExpressions", []), {"key": _NAME_LABEL, **test}]
    return selector


class Registrations:
    def __init__(self, config: Configuration, frameworks: Frameworks, endpoint: Endpoint, username: str) -> None:
        self._config, self._frameworks, self._endpoint = config, frameworks, endpoint
        # The field manager matters where people share the controller's identity, as on a laptop.
        self._not_ours = (
            f"request.userInfo.username != {json.encode(username).decode()}"
            f" || dyn(request.options).?fieldManager.orValue('') != '{names.FIELD_MANAGER}'"
        )

    def mutating(self) -> Json:
        """The running controller keeps the namespaces of the hook for unlabelled jobs up to date."""
        config, frameworks = self._config, self._frameworks
        edited = _differs("spec", "metadata.?labels", "metadata.?annotations", "metadata.?ownerReferences")
        concerns_us = f"({self._not_ours}) && ({edited})"
        # Where only the default queue catches unlabelled jobs, those that stay unlabelled are children or are older.
        owned = "true" if config.manage_jobs_without_queue_name else "has(oldObject.metadata.ownerReferences)"
        labelled = {"objectSelector": _has(names.QUEUE), "namespaceSelector": to_json(config.managed_namespaces)}
        queued = [kind.resource for kind in frameworks.enabled] + frameworks.refused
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
            | {
                "objectSelector": _has(names.QUEUE, "DoesNotExist"),
                "namespaceSelector": unlabelled_namespaces(config, ()),
            },
        ]
        return resources.MUTATING_HOOKS.new(CONFIGURATION_NAME, webhooks=hooks)

    def validating(self) -> Json:
        queues = [
            resource._replace(version="*")
            for resource in (
                resources.FLAVORS,
                resources.CLUSTER_QUEUES,
                resources.COHORTS,
                resources.LOCAL_QUEUES,
                resources.ADMISSION_CHECKS,
                resources.MULTIKUEUE_CONFIGS,
                resources.MULTIKUEUE_CLUSTERS,
            )
        ]
        workload_edited = _differs("spec", "status", "metadata.?labels", "metadata.?annotations")
        relabelled = _differs(f"metadata.?labels[?'{names.POD_OF}']")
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
            | {"objectSelector": _has(names.POD_OF)},
        ]
        return resources.VALIDATING_HOOKS.new(CONFIGURATION_NAME, webhooks=hooks)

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


def _has(label: str, operator: str = "Exists") -> Json:
    return {"matchExpressions": [{"key": label, "operator": operator}]}


def _rules(kinds: Iterable[Resource], subresource: str = "", operations: list[str] | None = None) -> list[Json]:
    return [
        {
            "apiGroups": [kind.group],
            "apiVersions": [kind.version],
            "resources": [kind.plural, *([f"{kind.plural}/{subresource}"] if subresource else [])],
            "operations": operations or ["CREATE", "UPDATE"],
        }
        for kind in kinds
    ]
