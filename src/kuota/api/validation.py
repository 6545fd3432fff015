"""The rules that a schema cannot state. Each problem is a line that starts with its field."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

import msgspec

from kuota.api import names, quantity
from kuota.api.checks import AdmissionCheck
from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError
from kuota.api.meta import Model, Object
from kuota.api.multicluster import MultiKueueCluster, MultiKueueConfig, pinned_clusters
from kuota.api.pods import PodTemplate, pod_requests
from kuota.api.queues import ClusterQueue, Cohort, FairSharing, LocalQueue, ResourceFlavor, ResourceGroup
from kuota.api.selectors import LabelSelector
from kuota.api.timing import timing_problems
from kuota.api.topology import HOSTNAME, Topology
from kuota.api.topology_request import PodSetTopologyRequest, group_problems, request_problems, unreadable_annotations
from kuota.api.workload import MAX_POD_SETS, PodSet, Workload

Problems = Iterator[str]
_NEGLIGIBLE_WEIGHT = quantity.parse("1n")  # Shares are divided by it.


def unsupported(field: str, feature: str) -> str:
    return f"{field}: kuota does not implement {feature}"


def object_problems(obj: Object, old: Object | None = None) -> Problems:
    """Of an object of any of Kueue's kinds. `old` is the version that it replaces."""
    match obj:
        case ResourceFlavor():
            yield from flavor_problems(obj)
            if isinstance(old, ResourceFlavor) and old.spec.topology_name not in (None, obj.spec.topology_name):
                yield "spec.topologyName: cannot be changed once it is set; make a new ResourceFlavor"
        case Topology():
            yield from topology_problems(obj)
            before = old.levels if isinstance(old, Topology) else obj.levels
            if before != obj.levels and not before[-1:] == obj.levels[-1:] == (HOSTNAME,):
                yield f"spec.levels: can be changed only while {HOSTNAME} is, and stays, the lowest"
        case ClusterQueue():
            yield from cluster_queue_problems(obj)
        case Cohort():
            yield from cohort_problems(obj)
        case LocalQueue():
            yield from timing_problems("metadata.annotations", obj.metadata.annotations, "LocalQueue")
            yield from weight_problems(obj.spec.fair_sharing)
            if isinstance(old, LocalQueue) and old.spec.cluster_queue != obj.spec.cluster_queue:
                yield "spec.clusterQueue: cannot be changed; make a new LocalQueue"
        case AdmissionCheck():
            if isinstance(old, AdmissionCheck) and old.spec.controller_name != obj.spec.controller_name:
                yield "spec.controllerName: cannot be changed; make a new AdmissionCheck"
        case MultiKueueConfig():
            yield from multikueue_config_problems(obj)
        case MultiKueueCluster():
            yield from worker_problems(obj)
        case Workload():
            yield from workload_problems(obj)


def old_version_problems(written: Json) -> Problems:
    """What only v1beta1 can say, and conversion would hide."""
    if dig(written, "spec.admissionChecks") and dig(written, "spec.admissionChecksStrategy"):
        yield "spec.admissionChecks: cannot be combined with admissionChecksStrategy"


def flavor_problems(flavor: ResourceFlavor) -> Problems:
    spec = flavor.spec
    if spec.topology_name and not spec.node_labels:
        yield "spec.nodeLabels: a flavor with a topologyName needs at least one"
    yield from _label_problems("spec.nodeLabels", spec.node_labels)
    for index, taint in enumerate(spec.node_taints):
        yield from _label_problems(f"spec.nodeTaints[{index}]", {taint.key: taint.value})
    for index, toleration in enumerate(spec.tolerations):
        field = f"spec.tolerations[{index}]"
        if toleration.key:
            yield from _label_problems(field, {toleration.key: toleration.value})
        if toleration.operator not in ("", "Equal", "Exists"):
            yield f"{field}.operator: must be Equal or Exists"
        elif toleration.operator == "Exists" and toleration.value:
            yield f"{field}.value: must be empty when the operator is Exists"
        elif toleration.operator != "Exists" and not toleration.key:
            yield f"{field}.operator: must be Exists when the key is empty"
        if toleration.effect not in ("", "NoSchedule", "PreferNoSchedule", "NoExecute"):
            yield f"{field}.effect: must be NoSchedule, PreferNoSchedule or NoExecute"
        if toleration.toleration_seconds is not None and toleration.effect != "NoExecute":
            yield f"{field}.effect: must be NoExecute when tolerationSeconds is set"


def topology_problems(topology: Topology) -> Problems:
    levels = topology.levels
    if not levels:
        yield "spec.levels: there must be at least one"
    yield from _label_problems("spec.levels", dict.fromkeys(levels, ""))
    for level in _repeated(levels):
        yield f"spec.levels: {level} is listed twice"
    if HOSTNAME in levels[:-1]:
        yield f"spec.levels: {HOSTNAME} can only be the lowest"


def cluster_queue_problems(queue: ClusterQueue) -> Problems:
    spec = queue.spec
    yield from timing_problems("metadata.annotations", queue.metadata.annotations, "ClusterQueue")
    if spec.concurrent_admission_policy is not None:
        yield unsupported("spec.concurrentAdmissionPolicy", "concurrent admission")
    lonely = None if spec.cohort_name else "the queue is in no cohort"
    yield from _quota_problems(spec.resource_groups, lonely, lends_own_only=True)
    yield from weight_problems(spec.fair_sharing)
    if spec.namespace_selector:
        yield from selector_problems("spec.namespaceSelector", spec.namespace_selector)
    if spec.preemption.reclaim_within_cohort == "Never" != spec.preemption.borrow_within_cohort.policy:
        yield "spec.preemption.borrowWithinCohort: needs a reclaimWithinCohort other than Never"
    search = spec.flavor_fungibility
    if search.preference and "MayStopSearch" in (search.when_can_borrow, search.when_can_preempt):
        yield "spec.flavorFungibility.preference: needs whenCanBorrow and whenCanPreempt to be TryNextFlavor"


def cohort_problems(cohort: Cohort) -> Problems:
    yield from timing_problems("metadata.annotations", cohort.metadata.annotations, "Cohort")
    lonely = None if cohort.spec.parent_name else "the cohort has no parent"
    yield from _quota_problems(cohort.spec.resource_groups, lonely, lends_own_only=False)
    yield from weight_problems(cohort.spec.fair_sharing)


def multikueue_config_problems(config: MultiKueueConfig) -> Problems:
    for name in _repeated(config.spec.clusters):
        yield f"spec.clusters: {name} is listed twice"
    if config.spec.quota_management == "Automated":
        yield unsupported("spec.quotaManagement", "automated quota management")


def worker_problems(worker: MultiKueueCluster) -> Problems:
    source = worker.spec.cluster_source
    if source.cluster_profile_ref is not None:
        yield unsupported("spec.clusterSource.clusterProfileRef", "ClusterProfiles")
    elif source.kube_config is None:
        yield "spec.clusterSource.kubeConfig: must be set"


def selector_problems(field: str, selector: LabelSelector) -> Problems:
    yield from _label_problems(f"{field}.matchLabels", selector.match_labels)
    for index, test in enumerate(selector.match_expressions):
        at = f"{field}.matchExpressions[{index}]"
        if test.operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
            yield f"{at}.operator: must be In, NotIn, Exists or DoesNotExist"
        elif bool(test.values) != (test.operator in ("In", "NotIn")):
            yield f"{at}.values: must {'be empty' if test.values else 'not be empty'} for {test.operator}"
        yield from _label_problems(at, {test.key: ""})


def workload_problems(workload: Workload) -> Problems:
    spec = workload.spec
    yield from annotation_problems("metadata.annotations", workload.metadata.annotations)
    yield from pod_set_problems(spec.pod_sets)
    if spec.preemption_gates:
        yield unsupported("spec.preemptionGates", "gated preemption")
    if spec.queue_name and not names.is_subdomain(spec.queue_name):
        yield f"spec.queueName: {spec.queue_name!r} is not the name of a LocalQueue"
    if ref := spec.priority_class_ref:
        if spec.priority is None:
            yield "spec.priority: must be set together with a priority class"
        if ref.of_workloads != (ref.kind == "WorkloadPriorityClass"):
            yield f"spec.priorityClassRef: {ref.group} has no kind {ref.kind}"


def annotation_problems(field: str, annotations: Mapping[str, str]) -> Problems:
    yield from timing_problems(field, annotations, "job")
    yield from unreadable_annotations(field, annotations)
    for key, value in annotations.items():
        if (feature := names.UNSUPPORTED_ANNOTATIONS.get(key)) and value != "false":
            yield unsupported(f"{field}[{key}]", feature)
    try:
        pinned_clusters(annotations)
    except InvalidError as error:
        yield f"{field}[{names.CLUSTER_NAMES}]: {error}"
    gates = annotations.get(names.ADMISSION_GATED_BY)
    if gates and not all("/" in gate and names.is_qualified_name(gate.strip()) for gate in gates.split(",")):
        yield f"{field}[{names.ADMISSION_GATED_BY}]: must list controllers, such as example.com/budget"


def pod_set_problems(pod_sets: list[PodSet]) -> Problems:
    if not 1 <= len(pod_sets) <= MAX_POD_SETS:
        yield f"podSets: there must be 1 to {MAX_POD_SETS}, not {len(pod_sets)}"
    if sum(pod_set.min_count is not None for pod_set in pod_sets) > 1:
        yield "podSets: only one may have a minCount"
    for name in _repeated(pod_set.name for pod_set in pod_sets):
        yield f"podSets: two are named {name!r}"
    groups: dict[str, dict[str, tuple[PodSetTopologyRequest, int]]] = {}
    for pod_set in pod_sets:
        field = f"podSets[{pod_set.name}]"
        if not names.is_dns_label(pod_set.name):
            yield f"{field}.name: must be up to 63 lower-case letters, digits and dashes"
        if pod_set.min_count is not None and pod_set.min_count > pod_set.count:
            yield f"{field}.minCount: must not be above count"
        if request := pod_set.topology_request:
            yield from (f"{field}: {problem}" for problem in request_problems(request, pod_set.count))
            if request.pod_set_group_name:
                groups.setdefault(request.pod_set_group_name, {})[pod_set.name] = (request, pod_set.count)
        yield from _template_problems(f"{field}.template", pod_set)
    for members in groups.values():
        yield from (f"podSets: {problem}" for problem in group_problems(members))


class _Annotated(Model):
    annotations: dict[str, str] | None = None


class _CheckedTemplate(PodTemplate):
    metadata: _Annotated | None = None


_TEMPLATES = msgspec.json.Decoder(_CheckedTemplate)


def _template_problems(field: str, pod_set: PodSet) -> Problems:
    try:
        # Cut down to the fields that are checked, the templates of most jobs are alike.
        essence = msgspec.json.encode(_TEMPLATES.decode(pod_set.template))
        yield from (field + problem for problem in _essence_problems(essence))
    except (msgspec.ValidationError, InvalidError) as error:
        yield f"{field}: {error}"


@lru_cache(maxsize=256)
def _essence_problems(essence: bytes) -> tuple[str, ...]:
    template = _TEMPLATES.decode(essence)
    annotations = template.metadata.annotations if template.metadata else None
    problems = list(annotation_problems(".metadata.annotations", annotations or {}))
    if template.spec.resource_claims:
        problems.append(unsupported(".spec.resourceClaims", "dynamic resource allocation (DRA)"))
    if "pods" in pod_requests(template.spec):
        problems.append(".spec: pods is counted by kuota, and cannot be requested")
    return tuple(problems)


def _quota_problems(groups: list[ResourceGroup], lonely: str | None, lends_own_only: bool) -> Problems:
    for name in _repeated(name for group in groups for name in group.covered_resources):
        yield f"spec.resourceGroups: resource {name} is covered twice"
    for name in _repeated(flavor.name for group in groups for flavor in group.flavors):
        yield f"spec.resourceGroups: flavor {name} is listed twice"
    for g, group in enumerate(groups):
        for name in group.covered_resources:
            if not names.is_qualified_name(name):
                yield f"spec.resourceGroups[{g}].coveredResources: {name!r} is not a resource name"
        for f, flavor in enumerate(group.flavors):
            field = f"spec.resourceGroups[{g}].flavors[{f}].resources"
            if sorted(quota.name for quota in flavor.resources) != sorted(group.covered_resources):
                yield f"{field}: must list exactly the coveredResources, {', '.join(group.covered_resources)}"
            for r, quota in enumerate(flavor.resources):
                limits = {"borrowingLimit": quota.borrowing_limit, "lendingLimit": quota.lending_limit}
                problems = list(_amount_problems(f"{field}[{r}]", {"nominalQuota": quota.nominal_quota, **limits}))
                yield from problems
                for key, limit in limits.items():
                    if lonely and limit is not None:
                        yield f"{field}[{r}].{key}: must be unset, since {lonely}"
                lent = quota.lending_limit or 0
                if lends_own_only and not problems and quantity.parse(lent) > quantity.parse(quota.nominal_quota):
                    yield f"{field}[{r}].lendingLimit: must not be above nominalQuota"


def weight_problems(sharing: FairSharing | None) -> Problems:
    problems = list(_amount_problems("spec.fairSharing", {"weight": sharing.weight if sharing else None}))
    if sharing and not problems and 0 < quantity.parse(sharing.weight) <= _NEGLIGIBLE_WEIGHT:
        problems.append("spec.fairSharing.weight: must be 0, or above 1n")
    yield from problems


def _amount_problems(field: str, amounts: Mapping[str, quantity.Quantity | None]) -> Problems:
    for key, amount in amounts.items():
        try:
            if amount is not None and quantity.parse(amount) < 0:
                yield f"{field}.{key}: must not be negative"
        except InvalidError as error:
            yield f"{field}.{key}: {error}"


def _label_problems(field: str, labels: Mapping[str, str]) -> Problems:
    for key, value in labels.items():
        if not names.is_qualified_name(key):
            yield f"{field}: {key!r} is not a valid key"
        if not names.is_label_value(value):
            yield f"{field}: {value!r} is not a valid value"


def _repeated(values: Iterable[str]) -> Iterator[str]:
    seen = set()
    for value in values:
        if value in seen:
            yield value
        seen.add(value)
