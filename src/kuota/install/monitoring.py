"""What the Prometheus Operator and Grafana need: the scrape, the alerts and a dashboard."""

from typing import NamedTuple

from msgspec import json

from kuota.api.documents import Json
from kuota.api.meta import Resource
from kuota.api.resources import CONFIG_MAPS, SECRETS

SERVICE_MONITORS = Resource("monitoring.coreos.com", "v1", "ServiceMonitor", "servicemonitors")
PROMETHEUS_RULES = Resource("monitoring.coreos.com", "v1", "PrometheusRule", "prometheusrules")

_NAME, _SCRAPER = "kuota", "kuota-metrics"
_JOB = f'job="{_NAME}"'
_CHOSEN = 'cluster_queue=~"$queue"'


class _Alert(NamedTuple):
    name: str
    condition: str
    lasting: str
    severity: str
    summary: str


_ALERTS = (
    _Alert(
        "KuotaDown",
        f"absent(up{{{_JOB}}} == 1)",
        "2m",
        "critical",
        "No replica of kuota answers, so new jobs are refused.",
    ),
    _Alert(
        "KuotaHasNoLeader", "sum(kuota_leader) < 1", "2m", "critical", "No replica of kuota leads, so no job starts."
    ),
    _Alert("KuotaHasNoStandby", f"count(up{{{_JOB}}} == 1) < 2", "30m", "warning", "Only one replica of kuota is up."),
    _Alert(
        "KuotaIsSlow",
        "avg_over_time(kuota_event_loop_lag_seconds[5m]) > 0.5",
        "10m",
        "warning",
        "kuota is short of CPU, so its webhooks answer late.",
    ),
    _Alert(
        "KuotaWritesKeepFailing",
        "kuota_failing_objects > 0",
        "15m",
        "warning",
        "kuota cannot update some objects. Its log names them.",
    ),
    _Alert(
        "KuotaCertificateExpiresSoon",
        "kuota_certificate_expiry_timestamp_seconds - time() < 7 * 86400",
        "1h",
        "warning",
        "The certificate of kuota's webhooks ends within a week.",
    ),
    _Alert(
        "KuotaClusterQueueInactive",
        'kueue_cluster_queue_status{status="pending"} == 1 and on (cluster_queue) kueue_pending_workloads > 0',
        "30m",
        "warning",
        "ClusterQueue {{ $labels.cluster_queue }} admits nothing while jobs wait. Its Active condition says why.",
    ),
    _Alert(
        "KuotaJobWaitsLong",
        "time() - kuota_oldest_pending_timestamp_seconds > 86400",
        "15m",
        "info",
        "A job has waited for over a day in ClusterQueue {{ $labels.cluster_queue }}.",
    ),
)


def _per_queue(metric: str, by: str = "cluster_queue") -> str:
    return f"sum by ({by}) ({metric}{{{_CHOSEN}}})"


def _per_minute(metric: str, by: str = "cluster_queue") -> str:
    return f"60 * sum by ({by}) (rate({metric}{{{_CHOSEN}}}[$__rate_interval]))"


def _share_of_quota(resources: str) -> str:
    used, quota = (
        f'sum by (cluster_queue) (kueue_cluster_queue_{name}{{{_CHOSEN},resource=~"{resources}"}})'
        for name in ("resource_usage", "nominal_quota")
    )
    return f"{used} / ({quota} > 0)"


# Title, query, unit, and the label that names a line.
_PANELS = (
    ("Waiting jobs", _per_queue("kueue_pending_workloads"), "short", "cluster_queue"),
    ("Running jobs", _per_queue("kueue_admitted_active_workloads"), "short", "cluster_queue"),
    ("Why jobs wait", _per_queue("kueue_unadmitted_workloads", "underlying_cause"), "short", "underlying_cause"),
    ("GPUs in use, of nominal quota", _share_of_quota(".*gpu"), "percentunit", "cluster_queue"),
    ("CPUs in use, of nominal quota", _share_of_quota("cpu"), "percentunit", "cluster_queue"),
    ("Longest wait", f"time() - kuota_oldest_pending_timestamp_seconds{{{_CHOSEN}}}", "s", "cluster_queue"),
    (
        "Wait for admission, 95th percentile",
        f"histogram_quantile(0.95, {_per_minute('kueue_admission_wait_time_seconds_bucket', 'cluster_queue, le')})",
        "s",
        "cluster_queue",
    ),
    ("Admissions a minute", _per_minute("kueue_admitted_workloads_total"), "short", "cluster_queue"),
    ("Evictions a minute", _per_minute("kueue_evicted_workloads_total", "reason"), "short", "reason"),
    ("Resizes a minute", _per_minute("kuota_resizes_total", "direction"), "short", "direction"),
    ("Controller backlog", "kuota_work_queue_depth", "short", "instance"),
    ("Controller memory", f"process_resident_memory_bytes{{{_JOB}}}", "bytes", "instance"),
)


def monitoring_objects(namespace: str, tls_config: Json | None = None) -> list[Json]:
    """Prometheus scrapes with the token of a ServiceAccount that may do nothing else."""
    token = SECRETS.new(_SCRAPER, namespace, type="kubernetes.io/service-account-token")
    token["metadata"]["annotations"] = {"kubernetes.io/service-account.name": _SCRAPER}
    page = CONFIG_MAPS.new(
        "kuota-dashboard", namespace, data={"kuota.json": json.format(json.encode(dashboard()).decode())}
    )
    page["metadata"]["labels"] = {"grafana_dashboard": "1"}
    binding = Resource("rbac.authorization.k8s.io", "v1", "ClusterRoleBinding", "clusterrolebindings", False).new(
        _SCRAPER,
        roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "kuota-metrics-reader"},
        subjects=[{"kind": "ServiceAccount", "name": _SCRAPER, "namespace": namespace}],
    )
    trust = tls_config or {"ca": {"secret": {"name": "kuota-certificate", "key": "ca.crt"}}}
    endpoint = {
        "port": "metrics",
        "scheme": "https",
        "honorLabels": True,  # or a LocalQueue's `namespace` would give way to kuota's own
        "authorization": {"credentials": {"name": _SCRAPER, "key": "token"}},
        "tlsConfig": {"serverName": f"{_NAME}.{namespace}.svc", **trust},
    }
    scrape = {"selector": {"matchLabels": {"app.kubernetes.io/name": _NAME}}, "endpoints": [endpoint]}
    return [
        Resource("", "v1", "ServiceAccount", "serviceaccounts").new(_SCRAPER, namespace),
        token,
        binding,
        SERVICE_MONITORS.new(_NAME, namespace, spec=scrape),
        PROMETHEUS_RULES.new(_NAME, namespace, spec=alert_rules()),
        page,
    ]


def alert_rules() -> Json:
    rules = [
        {
            "alert": alert.name,
            "expr": alert.condition,
            "for": alert.lasting,
            "labels": {"severity": alert.severity},
            "annotations": {"summary": alert.summary},
        }
        for alert in _ALERTS
    ]
    return {"groups": [{"name": _NAME, "rules": rules}]}


def dashboard() -> Json:
    source = {"type": "prometheus", "uid": "${source}"}
    queues = {
        "name": "queue",
        "label": "ClusterQueue",
        "type": "query",
        "datasource": source,
        "query": "label_values(kueue_cluster_queue_status, cluster_queue)",
        "refresh": 2,
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
    }
    panels = [
        {
            "id": index + 1,
            "type": "timeseries",
            "title": title,
            "datasource": source,
            "gridPos": {"x": index % 3 * 8, "y": index // 3 * 8, "w": 8, "h": 8},
            "fieldConfig": {"defaults": {"unit": unit, "min": 0}},
            "targets": [{"refId": "A", "expr": query, "legendFormat": "{{" + legend + "}}"}],
        }
        for index, (title, query, unit, legend) in enumerate(_PANELS)
    ]
    return {
        "uid": _NAME,
        "title": _NAME,
        "schemaVersion": 39,
        "time": {"from": "now-6h", "to": "now"},
        "refresh": "1m",
        "templating": {
            "list": [{"name": "source", "label": "Source", "type": "datasource", "query": "prometheus"}, queues]
        },
        "panels": panels,
    }
