"""Kueue's CustomResourceDefinitions, in both versions."""

from typing import NamedTuple

from kuota.api import checks, conversion, multicluster, queues, resources, topology
from kuota.api.documents import Json, clone, dig, put
from kuota.api.meta import Object, Resource
from kuota.api.schema import field_schema, object_schema
from kuota.api.topology_assignment import PlainAssignment
from kuota.api.workload import Workload


def _column(name: str, path: str, kind: str = "string", wide: bool = False) -> Json:
    return {"name": name, "jsonPath": path, "type": kind, **({"priority": 1} if wide else {})}


def _condition(name: str) -> Json:
    return _column(name, f".status.conditions[?(@.type=='{name}')].status")


class Definition(NamedTuple):
    resource: Resource
    model: type[Object]
    short_names: list[str]
    columns: tuple[Json, ...] = ()


_PENDING = _column("Pending Workloads", ".status.pendingWorkloads", "integer")
_ADMITTED = _column("Admitted Workloads", ".status.admittedWorkloads", "integer")
_AGE = _column("Age", ".metadata.creationTimestamp", "date")
_RESERVED_IN = ".status.admission.clusterQueue"
DEFINITIONS = (
    Definition(resources.FLAVORS, queues.ResourceFlavor, ["flavor", "flavors", "rf"]),
    Definition(
        resources.CLUSTER_QUEUES,
        queues.ClusterQueue,
        ["cq"],
        (
            _column("Cohort", ".spec.cohortName"),
            _column("Strategy", ".spec.queueingStrategy", wide=True),
            _PENDING,
            _ADMITTED | {"priority": 1},
        ),
    ),
    Definition(
        resources.LOCAL_QUEUES,
        queues.LocalQueue,
        ["queue", "queues", "lq"],
        (_column("ClusterQueue", ".spec.clusterQueue"), _PENDING, _ADMITTED),
    ),
    Definition(resources.TOPOLOGIES, topology.Topology, ["topo"]),
    Definition(resources.COHORTS, queues.Cohort, ["co"]),
    Definition(
        resources.WORKLOAD_PRIORITIES,
        queues.WorkloadPriorityClass,
        ["wpc"],
        (_column("Value", ".value", "integer"),),
    ),
    Definition(resources.ADMISSION_CHECKS, checks.AdmissionCheck, ["ac"]),
    Definition(resources.MULTIKUEUE_CONFIGS, multicluster.MultiKueueConfig, ["mkconf"]),
    Definition(
        resources.MULTIKUEUE_CLUSTERS,
        multicluster.MultiKueueCluster,
        ["mkc"],
        (_column("Connected", ".status.conditions[?(@.type=='Active')].status"), _AGE),
    ),
    Definition(resources.PROVISIONING_CONFIGS, checks.ProvisioningRequestConfig, ["prc"]),
    Definition(
        resources.WORKLOADS,
        Workload,
        ["kwl", "kueueworkload", "kueueworkloads"],
        (
            _column("Queue", ".spec.queueName"),
            _column("Reserved in", _RESERVED_IN),
            _condition("Admitted"),
            _condition("Finished"),
            _AGE,
        ),
    ),
)

KINDS = {definition.resource.kind: definition for definition in DEFINITIONS}

# What only v1beta1 has, beside the renamed fields.
_OLD_FIELDS: dict[str, dict[str, Json | None]] = {
    "ClusterQueue": {
        "spec.admissionChecks": {
            "type": "array",
            "items": {"type": "string"},
            "description": "AdmissionChecks for every flavor, as a short form of admissionChecksStrategy.",
        }
    },
    "AdmissionCheck": {
        "spec.retryDelayMinutes": {
            "type": "integer",
            "description": "Deprecated. It has no effect, as in Kueue.",
        }
    },
    "MultiKueueCluster": {"spec.clusterSource": None},
    "Workload": {
        "spec.priorityClassRef": None,
        "spec.priorityClassName": {"type": "string", "description": "The class that the priority came from."},
        "spec.priorityClassSource": {
            "type": "string",
            "enum": [*conversion.PRIORITY_SOURCES, ""],
            "description": "The kind of that class.",
        },
    },
}


def crd_name(resource: Resource) -> str:
    return f"{resource.plural}.{resource.group}"


def crd(definition: Definition, converter: Json) -> Json:
    """`converter` is the clientConfig of the conversion webhook."""
    resource = definition.resource
    stored: Json = {"schema": {"openAPIV3Schema": object_schema(definition.model)}}
    if definition.columns:
        stored["additionalPrinterColumns"] = list(definition.columns)
    if "status" in stored["schema"]["openAPIV3Schema"]["properties"]:
        stored["subresources"] = {"status": {}}
    if resource is resources.WORKLOADS:
        stored["selectableFields"] = [{"jsonPath": _RESERVED_IN}]
    spec: Json = {
        "group": resource.group,
        "scope": "Namespaced" if resource.namespaced else "Cluster",
        "names": {
            "kind": resource.kind,
            "listKind": f"{resource.kind}List",
            "plural": resource.plural,
            "singular": resource.kind.lower(),
            "shortNames": definition.short_names,
        },
        "versions": [
            {
                "name": resources.OLD_VERSION,
                "served": True,
                "storage": False,
                **_old_version(resource.kind, stored),
            },
            {"name": resources.STORED_VERSION, "served": True, "storage": True, **stored},
        ],
        "conversion": {"strategy": "None"},
    }
    if resource.kind in conversion.CONVERTED_KINDS:
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": converter}
        spec["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    return resources.CRDS.new(crd_name(resource), spec=spec)


def _old_version(kind: str, stored: Json) -> Json:
    version = clone(stored)
    version.pop("selectableFields", None)
    schema = version["schema"]["openAPIV3Schema"]
    for old, new in conversion.RENAMED.get(kind, ()):
        put(schema, _in_schema(old), dig(schema, _in_schema(new)))
        put(schema, _in_schema(new), None)
        for column in version.get("additionalPrinterColumns", ()):
            column["jsonPath"] = column["jsonPath"].replace(new, old)
    for path, field in _OLD_FIELDS.get(kind, {}).items():
        put(schema, _in_schema(path), field)
    if kind == "ClusterQueue":
        for path, word in conversion.OLD_SEARCH_WORDS.items():
            dig(schema, _in_schema(path))["enum"].append(word)
    if kind == "Workload":
        assigned = dig(schema, _in_schema(conversion.ASSIGNMENTS))["items"]["properties"]
        assigned["topologyAssignment"] = field_schema(PlainAssignment)
    return version


def _in_schema(path: str) -> str:
    return ".".join(f"properties.{key}" for key in path.split("."))
