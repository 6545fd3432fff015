"""Every object of an installation: the one source of `kuota install` and of the kustomize folders."""

import hashlib

from kuota.api import resources
from kuota.api.config import Configuration, split_address
from kuota.api.crds import DEFINITIONS, crd, crd_name
from kuota.api.documents import Json, reach
from kuota.api.errors import InvalidError
from kuota.api.meta import Resource
from kuota.api.rendering import render_manifests
from kuota.install import aggregation, kinds, rbac
from kuota.install.hooks import CONFIGURATIONS, CONVERT_PATH, Endpoint
from kuota.install.kinds import LABELS
from kuota.jobs.registry import frameworks_of

NAME = "kuota"
SELECTOR = f"app.kubernetes.io/name={NAME}"
CONFIG_MAP, CONFIG_FILE = "kuota-config", "00-config.yaml"
GUARD = "kuota-keep-queues"
_CONFIG_FOLDER = "/etc/kuota/config"
_KEPT = {"argocd.argoproj.io/sync-options": "Prune=false,Delete=false", "helm.sh/resource-policy": "keep"}


def endpoint_of(config: Configuration, url: str | None = None, ca_bundle: str = "") -> Endpoint:
    service = config.internal_cert_management.webhook_service_name
    return Endpoint(url, config.namespace, service, config.webhook.port, ca_bundle)


def installation(config: Configuration, settings: Json, image: str, with_plugins: bool = True) -> list[Json]:
    """`settings` is the document that `config` was read from. The controller fills in certificates and webhooks."""
    endpoint = endpoint_of(config)
    return [
        *foundation(config, with_plugins),
        service(config),
        *definitions(endpoint),
        *guard(config.namespace),
        *(_labelled(kind.new(name)) for kind, name in CONFIGURATIONS),
        *controller(config, settings, image),
        *map(
            _labelled,
            aggregation.api_services(endpoint.namespace, endpoint.service, port=config.visibility_server.bind_port),
        ),
    ]


def namespace(config: Configuration) -> Json:
    return _kept(resources.NAMESPACES.new(config.namespace))


def foundation(config: Configuration, with_plugins: bool = True) -> list[Json]:
    """What the controller needs wherever it runs."""
    objects = rbac.access_objects(config, frameworks_of(config, with_plugins))
    if (certificates := config.internal_cert_management).enable:
        objects.append(resources.SECRETS.new(certificates.webhook_secret_name, config.namespace))
    return [namespace(config), *map(_labelled, objects)]


def definitions(endpoint: Endpoint) -> list[Json]:
    return [_kept(crd(definition, endpoint.client_config(CONVERT_PATH))) for definition in DEFINITIONS]


def guard(namespace: str) -> list[Json]:
    """Deleting a CRD deletes all its objects, and Kueue's manifests name these CRDs and this namespace too."""

    def deletions(resource: Resource) -> Json:
        scope = {"apiGroups": [resource.group], "apiVersions": ["*"], "resources": [resource.plural]}
        return scope | {"operations": ["DELETE"]}

    needed = [crd_name(definition.resource) for definition in DEFINITIONS]
    policy = {
        "matchConstraints": {"resourceRules": [deletions(resources.CRDS), deletions(resources.NAMESPACES)]},
        "validations": [
            {
                "expression": f"!(oldObject.metadata.name in {[*needed, namespace]})",
                "message": f"kuota's queues depend on it; use `kuota uninstall`, or delete the binding {GUARD} first",
            }
        ],
    }
    return [
        _labelled(kinds.POLICIES.new(GUARD, spec=policy)),
        _labelled(kinds.POLICY_BINDINGS.new(GUARD, spec={"policyName": GUARD, "validationActions": ["Deny"]})),
    ]


def service(config: Configuration) -> Json:
    ports = [{"name": name, "port": port} for name, port in _ports(config).items() if name != "health"]
    spec = {"selector": LABELS, "ports": ports}
    return _labelled(kinds.SERVICES.new(endpoint_of(config).service, config.namespace, spec=spec))


def controller(config: Configuration, settings: Json, image: str) -> list[Json]:
    if not config.leader_election.leader_elect:
        raise InvalidError("leaderElection.leaderElect: must be true in a cluster, where two replicas run")
    if "health" not in _ports(config):
        raise InvalidError("health.healthProbeBindAddress: must be on in a cluster, for the probes")
    text = render_manifests([settings])
    template = {
        "metadata": {
            "labels": LABELS,
            "annotations": {"kuota.dev/config-hash": hashlib.sha256(text.encode()).hexdigest()[:16]},
        },
        "spec": _pod(config, image),
    }
    deployment = {
        "replicas": 2,
        "selector": {"matchLabels": LABELS},
        "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": template,
    }
    budget = {"maxUnavailable": 1, "selector": {"matchLabels": LABELS}}
    return [
        _labelled(resources.CONFIG_MAPS.new(CONFIG_MAP, config.namespace, data={CONFIG_FILE: text})),
        _labelled(kinds.DISRUPTION_BUDGETS.new(NAME, config.namespace, spec=budget)),
        _labelled(kinds.DEPLOYMENTS.new(NAME, config.namespace, spec=deployment)),
    ]


def _pod(config: Configuration, image: str) -> Json:
    def probe(endpoint: str, **timing: int) -> Json:
        return {"httpGet": {"path": f"/{endpoint.strip('/')}", "port": "health"}, "timeoutSeconds": 5, **timing}

    volumes: list[tuple[str, str, Json]] = [
        ("config", _CONFIG_FOLDER, {"configMap": {"name": CONFIG_MAP}}),
        ("tmp", "/tmp", {"emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}}),  # TLS keys pass through it
    ]
    if not (certificates := config.internal_cert_management).enable:
        secret = {"secret": {"secretName": certificates.webhook_secret_name}}
        volumes.append(("certificate", config.webhook.cert_dir, secret))
    container = {
        "name": NAME,
        "image": image,
        "args": ["run", "--register", f"--config={_CONFIG_FOLDER}"],
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "ports": [{"name": name, "containerPort": port} for name, port in _ports(config).items()],
        "startupProbe": probe(config.health.liveness_endpoint_name, periodSeconds=2, failureThreshold=90),
        "livenessProbe": probe(config.health.liveness_endpoint_name, periodSeconds=10, failureThreshold=6),
        "readinessProbe": probe(config.health.readiness_endpoint_name, periodSeconds=5),
        "resources": {"requests": {"cpu": "500m", "memory": "512Mi"}, "limits": {"memory": "2Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": name, "mountPath": path} for name, path, _ in volumes],
    }
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
    return {
        "serviceAccountName": rbac.ACCOUNT,
        # No UID: OpenShift assigns one, and elsewhere the image's own applies.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": LABELS}}],
        "containers": [container],
        "volumes": [{"name": name, **source} for name, _, source in volumes],
    }


def _ports(config: Configuration) -> dict[str, int]:
    addresses = {"metrics": config.metrics.bind_address, "health": config.health.health_probe_bind_address}
    listening = {name: found[1] for name, address in addresses.items() if (found := split_address(address))}
    return {"webhook": config.webhook.port, "visibility": config.visibility_server.bind_port, **listening}


def _labelled(obj: Json) -> Json:
    reach(obj, "metadata.labels").update(LABELS)
    return obj


def _kept(obj: Json) -> Json:
    reach(obj, "metadata.annotations").update(_KEPT)
    return obj
