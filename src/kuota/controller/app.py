"""Builds the controller from its parts, and runs it."""

import asyncio
import gc
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from aiohttp import web

from kuota.api.config import Configuration, split_address
from kuota.api.errors import KuotaError
from kuota.api.resources import CRDS, WORKLOADS
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.admission.unadmitted_jobs import UnadmittedJobs
from kuota.controller.budgets.billing import Billing
from kuota.controller.checks.multicluster.dispatcher import Dispatcher
from kuota.controller.checks.multicluster.worker_clusters import WorkerClusters
from kuota.controller.checks.provisioning.reconciler import Provisioning
from kuota.controller.cluster.cache_sync import catch_up
from kuota.controller.cluster.caches import Caches
from kuota.controller.cluster.discovery import Discovery
from kuota.controller.cluster.events import Events
from kuota.controller.cluster.job_store import JobStore
from kuota.controller.cluster.scope import Scope
from kuota.controller.explain.explainer import Explainer
from kuota.controller.explain.routes import insight_routes
from kuota.controller.jobs.reconciler import JobReconciler
from kuota.controller.queues.default_queues import DefaultQueues
from kuota.controller.queues.reconciler import QueueReconciler
from kuota.controller.resizing.sizing import Sizing
from kuota.controller.resizing.training_runtimes import TrainingRuntimes
from kuota.controller.resizing.trials import Trials
from kuota.controller.serving import servers
from kuota.controller.serving.aggregated import AggregatedApi, Route
from kuota.controller.serving.health import Health
from kuota.controller.serving.tls import Tls
from kuota.controller.serving.visibility import Visibility
from kuota.controller.serving.webhooks.jobs import JobHook, judge_running_pod
from kuota.controller.serving.webhooks.queues import QueueHook
from kuota.controller.serving.webhooks.review import admission, convert
from kuota.controller.serving.webhooks.workloads import WorkloadHook
from kuota.controller.telemetry.metrics import Metrics
from kuota.controller.workloads.reconciler import WorkloadReconciler
from kuota.install import aggregation, hooks
from kuota.jobs.pods import Pod
from kuota.jobs.registry import frameworks_of
from kuota.kube.access import Authorizer
from kuota.kube.client import Client
from kuota.kube.election import Election
from kuota.kube.informer import Informer
from kuota.kube.retry import START, retry
from kuota.kube.workqueue import WorkQueue, persist
from kuota.scheduling.model.decisions import Decision

T = TypeVar("T")
_WORKERS = 32
_DRAIN_SECONDS = 5
_START_ATTEMPTS = 30  # Loading the certificate alone takes some twenty reads in a row.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000  # Most objects die with their request, and are not worth a scan.

log = logging.getLogger(__name__)


async def run_controller(client: Client, config: Configuration) -> None:
    """Runs until it is cancelled. If one of its loops fails, so does the whole, and a restart rebuilds all."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
            await _Controller(client, config, stack, tasks).start()
            await asyncio.Future()
    except* KuotaError as errors:
        raise errors.exceptions[0] from None


async def _despite_blips(step: Callable[[], Awaitable[T]]) -> T:
    """A start that fails costs a restart with back-off, so one failed request is not reason enough."""
    return await retry(step, START, lambda error: error.status in (0, 429, 500, 503, 504), attempts=_START_ATTEMPTS)


class _Controller:
    def __init__(self, client: Client, config: Configuration, stack: AsyncExitStack, tasks: asyncio.TaskGroup) -> None:
        self._client, self._config, self._stack, self._spawn = client, config, stack, tasks.create_task
        self._frameworks = frameworks = frameworks_of(config)
        self._caches = caches = Caches(client)
        self._discovery = Discovery(client, self._spawn)
        self._jobs = jobs = JobStore(client, config, frameworks, self._discovery)
        self._scope = Scope(client, config, frameworks, caches, jobs)
        self._runtimes = TrainingRuntimes(client, self._discovery, jobs)
        self._sizing = Sizing(caches, Trials(jobs, self._runtimes))
        self._provisioning = Provisioning(client, config, caches, self._discovery)
        self._clusters = WorkerClusters(
            client, config, caches, [k.resource for k in frameworks.enabled if k.managed_by_path or k is Pod]
        )
        self._sync = SchedulerSync(config, caches, jobs, self._sizing, self._clusters)
        self._metrics = Metrics(config, caches, jobs, self._sync)
        self._default_queues = DefaultQueues(client, config, caches)
        self._tls = Tls(client, config)
        self._health = Health()
        self._work = WorkQueue(max(_WORKERS, sum(config.controller.group_kind_concurrency.values())))
        self._metrics.gauges.own |= {
            "event_loop_lag_seconds": lambda: self._health.lag,
            "certificate_expiry_timestamp_seconds": lambda: self._tls.expires_at,
            "work_queue_depth": self._work.depth,
            "failing_objects": self._work.failing,
        }
        self._election = None
        if config.leader_election.leader_elect:
            self._election = Election(client, config.leader_election, config.namespace, servers.own_address(config))
        self._api = AggregatedApi(self._tls, Authorizer(client), self._election)

    async def start(self) -> None:
        for resource in self._frameworks.refused if self._config.integrations.frameworks else ():
            log.warning(
                "kuota cannot queue this kind, and will refuse its labelled objects",
                extra={"kind": resource.kind},
            )
        # Listing objects that are stored as v1beta1 needs our own conversion webhook, so it comes first.
        await self._serve()
        election, workloads = self._election, self._caches.workloads
        standby = election is not None and not await election.attempt()
        if election and not standby:
            self._keep(election)
        await self._fill_caches()
        if election and standby:
            log.info("waiting to become the leader")
            await election.win()
            self._keep(election)
            # The watches may lag behind the last writes of the old leader.
            others = (informer for informer in self._informers() if informer is not workloads)
            await asyncio.gather(*(persist(Informer.relist, informer) for informer in others))
        await catch_up(self._client, workloads, self._config.namespace)
        await self._lead()

    async def _serve(self) -> None:
        client, config, stack = self._client, self._config, self._stack
        await _despite_blips(self._tls.load)
        self._spawn(self._tls.follow())
        job_hook = JobHook(
            client,
            self._frameworks,
            self._caches,
            self._jobs,
            self._scope,
            self._default_queues,
            self._sizing,
            self._clusters,
        )
        routes = [
            web.post(hooks.CONVERT_PATH, convert),
            web.post(hooks.JOBS_PATH, admission(job_hook.judge)),
            web.post(hooks.PODS_PATH, admission(judge_running_pod)),
            web.post(hooks.QUEUES_PATH, admission(QueueHook(self._default_queues, self._scope).judge)),
            web.post(hooks.WORKLOADS_PATH, admission(WorkloadHook(self._jobs).judge)),
        ]
        await servers.listen(stack, (config.webhook.host, config.webhook.port), routes, self._tls.listener())
        api = self._api.serve(self._routes())
        await servers.listen(stack, config.visibility_address, api, self._tls.listener(ask_for_certificate=True))
        self._spawn(aggregation.announce(client))
        scrape = web.get("/metrics", servers.metrics_handler(client, self._metrics.registry))
        await servers.listen(stack, split_address(config.metrics.bind_address), [scrape], self._tls.listener())
        probes = {
            config.health.readiness_endpoint_name.strip("/"): self._health.ready,
            config.health.liveness_endpoint_name.strip("/"): self._health.alive,
        }
        address = split_address(config.health.health_probe_bind_address)
        await servers.listen(stack, address, [web.get(f"/{name}", probe) for name, probe in probes.items()])
        self._spawn(self._health.run())
        stack.push_async_exit(self._drain)

    async def _drain(self, cause: type[BaseException] | None, *_: object) -> None:
        """After SIGTERM the Lease is given up at once, but the Service sends calls here for a moment more."""
        self._health.draining = True
        if cause is asyncio.CancelledError and servers.pod_ip():
            await asyncio.sleep(_DRAIN_SECONDS)

    def _routes(self) -> list[Route]:
        """What the aggregated API serves."""
        insight = Explainer(self._config, self._frameworks, self._caches, self._jobs, self._scope, self._sync)
        return [
            *insight_routes(insight),
            *Visibility(self._caches, self._sync.scheduler).routes(),
        ]

    def _keep(self, election: Election) -> None:
        self._spawn(election.keep())
        self._stack.push_async_callback(self._resign, election)
        self._client.before_write = election.check

    async def _resign(self, election: Election) -> None:
        self._metrics.gauges.leading = False
        if not self._work.cut_short:  # A write that may still land is given the rest of the Lease to do so.
            await election.resign()
            self._client.before_write = lambda: None  # Only webhooks are left, and any replica serves those.

    def _on_cycle(self, decisions: list[Decision], seconds: float) -> None:
        self._health.note_cycle()
        self._metrics.on_cycle(decisions, seconds)

    def _informers(self) -> list[Informer[Any]]:
        return [*self._caches.informers, *self._jobs.built_in, *self._provisioning.informers, *self._discovery.served]

    async def _fill_caches(self) -> None:
        if await _despite_blips(lambda: self._client.get(CRDS, "", f"{WORKLOADS.plural}.{WORKLOADS.group}")) is None:
            raise KuotaError("the cluster has no Workload CRD; run `kuota install` first")
        for informer in (*self._informers(), self._discovery.crds):
            self._spawn(informer.run(may_lag=informer is self._caches.workloads))  # until `catch_up`
        self._spawn(self._discovery.run(discovered := asyncio.Event()))
        try:
            async with asyncio.timeout(self._config.controller.cache_sync_timeout):
                await discovered.wait()
                for informer in self._informers():
                    await informer.synced.wait()
        except TimeoutError:
            kinds = ", ".join(i.resource.kind for i in self._informers() if not i.synced.is_set()) or "CRD"
            raise KuotaError(f"could not list {kinds} objects within controller.cacheSyncTimeout") from None

    async def _lead(self) -> None:
        client, config, caches, jobs, sync = (
            self._client,
            self._config,
            self._caches,
            self._jobs,
            self._sync,
        )
        work = self._work
        self._stack.push_async_callback(work.close)
        events = Events(client, work)
        self._sizing.on_note = events.on_owners
        self._stack.push_async_callback(self._sizing.close)
        self._clusters.start(work)
        self._stack.push_async_callback(self._clusters.close)
        await sync.load()
        await Billing(client, config, caches, sync, work).start()
        strays = UnadmittedJobs(client, caches, jobs, self._scope, sync, work)
        await strays.charge_all()
        await JobReconciler(config, caches, jobs, self._scope, sync, strays, events, work).start()
        await WorkloadReconciler(client, config, caches, jobs, sync, work).start()
        caches.workloads.listeners.append(events.announce)
        self._metrics.start()
        sync.on_cycle = self._on_cycle
        self._default_queues.start(work)
        self._runtimes.start(work)
        self._provisioning.start(work)
        Dispatcher(config, caches, jobs, sync, self._clusters, work).start()
        queues = QueueReconciler(config, caches, sync, work)
        for loop in (queues.run(), queues.sample_usage(), sync.run()):
            self._spawn(loop)
        work.open()
        self._health.watch(work, sync.scheduler)
        self._api.leading = True
        self._stack.callback(setattr, self._api, "leading", False)
        gc.freeze()  # What has been loaded is long-lived, and need not be scanned again.
        log.info("scheduling", extra={"workloads": len(caches.workloads.items)})
