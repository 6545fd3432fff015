"""The kinds of object that an installation is made of."""

from kuota.api import resources
from kuota.api.documents import Json
from kuota.api.meta import Resource

LABELS = {"app.kubernetes.io/name": "kuota"}  # by which `kuota uninstall` finds them
_RBAC, _ADMISSION = "rbac.authorization.k8s.io", resources.MUTATING_HOOKS.group

_INSTALLED = (
    API_SERVICES := Resource("apiregistration.k8s.io", "v1", "APIService", "apiservices", False),
    CLUSTER_ROLES := Resource(_RBAC, "v1", "ClusterRole", "clusterroles", False),
    CLUSTER_ROLE_BINDINGS := Resource(_RBAC, "v1", "ClusterRoleBinding", "clusterrolebindings", False),
    DEPLOYMENTS := Resource("apps", "v1", "Deployment", "deployments"),
    DISRUPTION_BUDGETS := Resource("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets"),
    POLICIES := Resource(_ADMISSION, "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies", False),
    POLICY_BINDINGS := Resource(
        _ADMISSION, "v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", False
    ),
    ROLES := Resource(_RBAC, "v1", "Role", "roles"),
    ROLE_BINDINGS := Resource(_RBAC, "v1", "RoleBinding", "rolebindings"),
    SERVICES := Resource("", "v1", "Service", "services"),
    SERVICE_ACCOUNTS := Resource("", "v1", "ServiceAccount", "serviceaccounts"),
    resources.CONFIG_MAPS,
    resources.CRDS,
    resources.MUTATING_HOOKS,
    resources.NAMESPACES,
    resources.SECRETS,
    resources.VALIDATING_HOOKS,
)
HOOKS = (resources.MUTATING_HOOKS, resources.VALIDATING_HOOKS)
CRON_JOBS = Resource("batch", "v1", "CronJob", "cronjobs")
DAEMON_SETS = Resource("apps", "v1", "DaemonSet", "daemonsets")
REPLICATION_CONTROLLERS = Resource("", "v1", "ReplicationController", "replicationcontrollers")
REPLICA_SETS = Resource("apps", "v1", "ReplicaSet", "replicasets")


def address(obj: Json) -> tuple[Resource, str, str]:
    """Its kind, namespace and name, as the client takes them."""
    resource = next(resource for resource in _INSTALLED if resource.kind == obj["kind"])
    return resource, obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def title(obj: Json) -> str:
    meta = obj["metadata"]
    return f"{obj['kind']} {'/'.join(filter(None, (meta.get('namespace'), meta['name'])))}"
