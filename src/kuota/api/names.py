"""The labels, annotations and finalizers that kuota reads or writes."""

import hashlib
import re

GROUP = "kueue.x-k8s.io"
_KUEUE = f"{GROUP}/"
_KUOTA = "kuota.dev/"

# Users write these.
QUEUE = _KUEUE + "queue-name"
PRIORITY_CLASS = _KUEUE + "priority-class"
MAX_EXEC_TIME = _KUEUE + "max-exec-time-seconds"
PREBUILT_WORKLOAD = _KUEUE + "prebuilt-workload-name"
MIN_PARALLELISM = _KUEUE + "job-min-parallelism"
COMPLETIONS_FOLLOW = _KUEUE + "job-completions-equal-parallelism"
ADMISSION_GATED_BY = _KUEUE + "admission-gated-by"
POD_GROUP = _KUEUE + "pod-group-name"
POD_GROUP_SIZE = _KUEUE + "pod-group-total-count"
POD_GROUP_FAST = _KUEUE + "pod-group-fast-admission"
POD_GROUP_SERVING = _KUEUE + "pod-group-serving"
RETRIABLE_IN_GROUP = _KUEUE + "retriable-in-group"
POD_INDEX = _KUEUE + "pod-group-pod-index"
POD_INDEX_FROM = _KUEUE + "pod-group-pod-index-label"
POD_INDEX_OFFSET = _KUEUE + "pod-index-offset"
CLUSTER_NAMES = _KUEUE + "multikueue-cluster-names"
PROVISIONING_PREFIX = f"provreq.{GROUP}/"

# The controller writes these.
MANAGED = _KUEUE + "managed"
JOB_UID = _KUEUE + "job-uid"
POD_SET = _KUEUE + "podset"
LOCAL_QUEUE = _KUEUE + "local-queue-name"
CLUSTER_QUEUE = _KUEUE + "cluster-queue-name"
WORKLOAD = _KUEUE + "workload"
ROLE_HASH = _KUEUE + "role-hash"
IS_GROUP_WORKLOAD = _KUEUE + "is-group-workload"
SUSPENDING_PARENT = _KUEUE + "pod-suspending-parent"
STOPPING = _KUEUE + "stopping"
ADMISSION_GATE = _KUEUE + "admission"
TOPOLOGY_GATE = _KUEUE + "topology"
IN_USE = _KUEUE + "resource-in-use"
ORIGIN = _KUEUE + "multikueue-origin"
WORKER_POD = _KUEUE + "multikueue-worker-workload-pod"
DISPATCHED = _KUOTA + "dispatched"  # a finalizer: the Workload must outlive its copy on a worker
PINNED_BY_JOB = _KUOTA + "pinned-by-job"
MADE_FOR = _KUOTA + "made-for"  # the reservation that a copy or a request belongs to
BEFORE_START = _KUOTA + "before-start"  # on a pod template: what the start changed
POD_OF = _KUOTA + "job-uid"
QUOTA_GATE = _KUOTA + "quota"  # on a pod of an admitted job, while there is no quota for that pod
V1BETA1_SPELLING = _KUOTA + "v1beta1"

# What a start puts on a pod to say whom it is charged to. A queue's name that is too long for a label is an annotation.
POD_ACCOUNT_KEYS = {
    "labels": (POD_OF, POD_SET, LOCAL_QUEUE, CLUSTER_QUEUE),
    "annotations": (WORKLOAD, LOCAL_QUEUE, CLUSTER_QUEUE),
}

DEFAULT = "default"  # of the LocalQueue and the WorkloadPriorityClass that apply when none is named
FIELD_MANAGER = "kuota"

# Annotations that ask for what kuota lacks, with the feature that each belongs to.
UNSUPPORTED_ANNOTATIONS = {
    _KUEUE + "elastic-job": "elastic workload slices",
    _KUEUE + "priority-boost": "priority boosts",
    _KUEUE + "safe-to-forcefully-delete": "forced Pod deletion",
}

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
SUBDOMAIN = rf"^{_LABEL}(\.{_LABEL})*$"
_VALUE = re.compile("[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


def is_subdomain(text: str) -> bool:
    return len(text) <= 253 and re.fullmatch(SUBDOMAIN, text) is not None


def is_dns_label(text: str) -> bool:
    return len(text) <= 63 and re.fullmatch(_LABEL, text) is not None


def is_label_value(text: str) -> bool:
    return not text or _VALUE.fullmatch(text) is not None


def is_qualified_name(text: str) -> bool:
    """Whether `text` can be a label's key or a resource's name."""
    prefix, slash, name = text.rpartition("/")
    return _VALUE.fullmatch(name) is not None and (not slash or is_subdomain(prefix))


def short_hash(text: str) -> str:
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()[:5]


def workload_name(kind: str, group: str, name: str, uid: str) -> str:
    """The name that Kueue gives a job's Workload."""
    return f"{kind.lower()}-{name}"[:247] + "-" + short_hash("\n".join((kind, group, name, uid)))
