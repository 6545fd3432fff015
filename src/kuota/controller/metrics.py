"""Prometheus metrics: the main ones of Kueue under their own names, and kuota's under `kuota_`."""

import asyncio
import time
from collections.abc import Iterator

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import GaugeMetricFamily

from kuota.api import resizing
from kuota.api.config import Configuration
from kuota.api.workload import ADMITTED, EVICTED, FINISHED, QUOTA_RESERVED, Workload
from kuota.controller import queue_report
from kuota.controller.caches import Caches
from kuota.controller.ledger import Ledger
from kuota.controller.status import grew
from kuota.scheduling.queues import Queue

_WAIT_BUCKETS = (1, *(2.5 * 2**n for n in range(13)))
_BY_CLASS = ("cluster_queue", "priority_class", "replica_role")


class Metrics:
    def __init__(self, config: Configuration, caches: Caches, ledger: Ledger) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._caches, self._ledger = caches, ledger
        self._by_resource = config.metrics.enable_cluster_queue_resources
        self._role = "leader" if config.leader_election.leader_elect else "standalone"
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        self._reached = {
            condition: Counter(
                f"kueue_{name}_workloads", f"Workloads that became {condition}.", _BY_CLASS, registry=registry
            )
            for condition, name in (
                (QUOTA_RESERVED, "quota_reserved"),
                (ADMITTED, "admitted"),
                (FINISHED, "finished"),
            )
        }
        self._waits = {
            condition: Histogram(
                f"kueue_{name}_wait_time_seconds",
                f"Time from being queued to {condition}.",
                _BY_CLASS,
                buckets=_WAIT_BUCKETS,
                registry=registry,
            )
            for condition, name in ((QUOTA_RESERVED, "quota_reserved"), (ADMITTED, "admission"))
        }
        self._evicted = Counter(
            "kueue_evicted_workloads",
            "Evictions.",
            ("reason", "underlying_cause", *_BY_CLASS),
            registry=registry,
        )
        self._resizes = Counter(
            "kuota_resizes", "Admissions at a changed size.", ("direction", *_BY_CLASS), registry=registry
        )
        self._lag = Gauge(
            "kuota_event_loop_lag_seconds", "How late the last one-second timer fired.", registry=registry
        )

    async def watch_loop(self) -> None:
        while True:
            before = time.monotonic()
            await asyncio.sleep(1)
            self._lag.set(max(0.0, time.monotonic() - before - 1))

    def on_workload(self, old: Workload | None, new: Workload | None) -> None:
        admission = new and old and (new.status.admission or old.status.admission)
        if not (old and new and admission):
            return
        ref = new.spec.priority_class_ref
        labels = (admission.cluster_queue, ref.name if ref else "", self._role)
        for kind, counter in self._reached.items():
            if new.status.true(kind) and not old.status.true(kind):
                counter.labels(*labels).inc()
                if kind in self._waits:
                    eviction = new.status.condition("Requeued")
                    self._waits[kind].labels(*labels).observe(
                        time.time() - (eviction.since if eviction else new.metadata.created)
                    )
        if grew(old, new):
            self._resizes.labels("grown", *labels).inc()
        elif (size := new.status.true(resizing.CONDITION)) and not old.status.true(resizing.CONDITION):
            self._resizes.labels(size.reason.lower(), *labels).inc()
        if (eviction := new.status.true(EVICTED)) and not old.evicted:
            reason, _, cause = eviction.reason.partition("DueTo")
            self._evicted.labels(reason, cause, *labels).inc()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Gauges are worked out when they are scraped, so they cost nothing in between."""
        families: dict[str, GaugeMetricFamily] = {}
        for queue in self._ledger.scheduler.catalog.queues.values():
            for name, labels, value in self._gauges(queue) if queue.exists else ():
                labels |= {"cluster_queue": queue.name, "replica_role": self._role}
                if name not in families:
                    families[name] = GaugeMetricFamily(f"kueue_{name}", name.replace("_", " "), labels=list(labels))
                families[name].add_metric(list(labels.values()), value)
        yield from families.values()

    def _gauges(self, queue: Queue) -> Iterator[tuple[str, dict[str, str], float]]:
        held = queue_report.tally(queue.holders, self._caches.workloads.items)
        active = len(queue.line) if queue.strict else 0  # The others have been tried, and are parked.
        yield "pending_workloads", {"status": "active"}, active
        yield "pending_workloads", {"status": "inadmissible"}, queue_report.pending(queue) - active
        yield "reserving_active_workloads", {}, held.reserving
        yield "admitted_active_workloads", {}, held.admitted
        state = "active" if not queue.inactive else "terminating" if queue.inactive.code == "Terminating" else "pending"
        for status in ("pending", "active", "terminating"):
            yield "cluster_queue_status", {"status": status}, status == state
        if not self._by_resource:
            return
        cohort = queue.spec.cohort_name or ""
        yield "cluster_queue_weighted_share", {"cohort": cohort}, queue_report.weighted_share(queue)
        for name, amounts in (
            ("nominal_quota", queue.nominal),
            ("borrowing_limit", queue.borrowing_limit),
            ("lending_limit", queue.lending_limit),
            ("resource_reservation", {slot: held.reserved[slot] for slot in queue.nominal}),
            ("resource_usage", {slot: held.used[slot] for slot in queue.nominal}),
        ):
            for (flavor, resource), amount in amounts.items():
                labels = {"cohort": cohort, "flavor": flavor, "resource": resource}
                yield f"cluster_queue_{name}", labels, amount / 1000 if resource == "cpu" else amount
