"""The kinds of object that kuota reads and writes, job kinds aside."""

from kuota.api.meta import Resource
from kuota.api.names import GROUP

STORED_VERSION = "v1beta2"
OLD_VERSION = "v1beta1"


def _kueue(kind: str, plural: str, namespaced: bool = False) -> Resource:
    return Resource(GROUP, STORED_VERSION, kind, plural, namespaced)


ADMISSION_CHECKS = _kueue("AdmissionCheck", "admissionchecks")
CLUSTER_QUEUES = _kueue("ClusterQueue", "clusterqueues")
COHORTS = _kueue("Cohort", "cohorts")
FLAVORS = _kueue("ResourceFlavor", "resourceflavors")
MULTIKUEUE_CONFIGS = _kueue("MultiKueueConfig", "multikueueconfigs")
MULTIKUEUE_CLUSTERS = _kueue("MultiKueueCluster", "multikueueclusters")
LOCAL_QUEUES = _kueue("LocalQueue", "localqueues", namespaced=True)
PROVISIONING_CONFIGS = _kueue("ProvisioningRequestConfig", "provisioningrequestconfigs")
TOPOLOGIES = _kueue("Topology", "topologies")
WORKLOAD_PRIORITIES = _kueue("WorkloadPriorityClass", "workloadpriorityclasses")
WORKLOADS = _kueue("Workload", "workloads", namespaced=True)

CONFIG_MAPS = Resource("", "v1", "ConfigMap", "configmaps")
EVENTS = Resource("", "v1", "Event", "events")
LIMIT_RANGES = Resource("", "v1", "LimitRange", "limitranges")
NAMESPACES = Resource("", "v1", "Namespace", "namespaces", False)
NODES = Resource("", "v1", "Node", "nodes", False)
PODS = Resource("", "v1", "Pod", "pods")
POD_TEMPLATES = Resource("", "v1", "PodTemplate", "podtemplates")
SECRETS = Resource("", "v1", "Secret", "secrets")
VOLUMES = Resource("", "v1", "PersistentVolume", "persistentvolumes", False)
VOLUME_CLAIMS = Resource("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims")
JOBS = Resource("batch", "v1", "Job", "jobs")
DISRUPTION_BUDGETS = Resource("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets")
LEASES = Resource("coordination.k8s.io", "v1", "Lease", "leases")
PROVISIONING_REQUESTS = Resource("autoscaling.x-k8s.io", "v1", "ProvisioningRequest", "provisioningrequests")
PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses", False)
RUNTIME_CLASSES = Resource("node.k8s.io", "v1", "RuntimeClass", "runtimeclasses", False)
CRDS = Resource("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", False)

_ADMISSION = "admissionregistration.k8s.io"
MUTATING_HOOKS = Resource(_ADMISSION, "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", False)
VALIDATING_HOOKS = Resource(
    _ADMISSION, "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", False
)
SELF_REVIEWS = Resource("authentication.k8s.io", "v1", "SelfSubjectReview", "selfsubjectreviews", False)
TOKEN_REVIEWS = Resource("authentication.k8s.io", "v1", "TokenReview", "tokenreviews", False)
ACCESS_REVIEWS = Resource("authorization.k8s.io", "v1", "SubjectAccessReview", "subjectaccessreviews", False)
