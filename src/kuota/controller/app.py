"""The life of one replica: it serves, fills its caches, and leads once it is elected."""

import asyncio
import gc
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TypeVar

from aiohttp import web

from kuota.api.config import Configuration, split_address
from kuota.api.errors import KuotaError
from kuota.api.resources import CRDS, WORKLOADS
from kuota.controller.cluster.cache_sync import catch_up
from kuota.controller.components import Components
from kuota.controller.explain.explainer import Explainer
from kuota.controller.explain.routes import insight_routes
from kuota.controller.leader import lead
from kuota.controller.serving import servers
from kuota.controller.serving.aggregated import AggregatedApi, Route
from kuota.controller.serving.health import Health
from kuota.controller.serving.tls import Tls
from kuota.controller.serving.visibility import Visibility
from kuota.controller.serving.webhooks.jobs import JobHook, judge_misplaced_label
from kuota.controller.serving.webhooks.pods import PodHook, judge_running_pod
from kuota.controller.serving.webhooks.queues import QueueHook, judge_probe
from kuota.controller.serving.webhooks.review import admission, convert
from kuota.controller.serving.webhooks.workloads import WorkloadHook
from kuota.install import aggregation, hooks
from kuota.kube.access import Authorizer
from kuota.kube.client import Client
from kuota.kube.election import Election
from kuota.kube.informer import Informer
from kuota.kube.retry import START, retry
from kuota.kube.workqueue import persist

T = TypeVar("T")
_DRAIN_SECONDS = 5
_START_ATTEMPTS = 30  # Loading the certificate alone takes some twenty reads in a row.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # Most objects die with their request, and are not worth a scan.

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
        self._parts = Components(client, config, self._spawn)
        self._tls = Tls(client, config)
        self._health = Health()
        self._parts.metrics.gauges.own |= {
            "event_loop_lag_seconds": lambda: self._health.lag,
            "certificate_expiry_timestamp_seconds": lambda: self._tls.expires_at,
            "work_queue_depth": self._parts.work.depth,
            "failing_objects": self._parts.work.failing,
        }
        self._election = None
        if config.leader_election.leader_elect:
            self._election = Election(client, config.leader_election, config.namespace, servers.own_address(config))
        self._api = AggregatedApi(self._tls, Authorizer(client), self._election)

    async def start(self) -> None:
        listed_but_lacking = self._parts.frameworks.refused if self._config.integrations.frameworks else []
        for resource in listed_but_lacking:
            log.warning(
                "kuota cannot queue this kind, and will refuse its labelled objects",
                extra={"kind": resource.kind},
            )
        # Listing objects that are stored as v1beta1 needs our own conversion webhook, so it comes first.
        await self._serve()
        election, workloads = self._election, self._parts.caches.workloads
        standby = election is not None and not await election.attempt()
        if election and not standby:
            self._keep(election)
        await self._fill_caches()
        if election and standby:
            log.info("waiting to become the leader")
            await election.win()
            self._keep(election)
            # The watches may lag behind the last writes of the old leader.
            others = (informer for informer in self._parts.informers if informer is not workloads)
            await asyncio.gather(*(persist(Informer.relist, informer) for informer in others))
        await catch_up(self._client, workloads, self._config.namespace)
        await self._lead()

    async def _serve(self) -> None:
        client, config, stack, parts = self._client, self._config, self._stack, self._parts
        await _despite_blips(self._tls.load)
        self._spawn(self._tls.follow())
        job_hook = JobHook(
            client,
            parts.frameworks,
            parts.caches,
            parts.jobs,
            parts.scope,
            parts.default_queues,
            parts.sizing,
            parts.clusters,
        )
        routes = [
            web.post(hooks.CONVERT_PATH, convert),
            web.post(hooks.JOBS_PATH, admission(job_hook.judge)),
            web.post(hooks.UNHELD_PATH, admission(job_hook.judge_unheld)),
            web.post(hooks.MISPLACED_LABEL_PATH, admission(judge_misplaced_label)),
            web.post(hooks.PROBE_PATH, admission(judge_probe)),
            web.post(hooks.NEW_PODS_PATH, admission(PodHook(parts.pod_reader, parts.quota_gate).judge)),
            web.post(hooks.PODS_PATH, admission(judge_running_pod)),
            web.post(
                hooks.QUEUES_PATH, admission(QueueHook(parts.default_queues, parts.scope, config.feature_gates).judge)
            ),
            web.post(hooks.WORKLOADS_PATH, admission(WorkloadHook(parts.jobs).judge)),
        ]
        await servers.listen(stack, (config.webhook.host, config.webhook.port), routes, self._tls.listener())
        api = self._api.serve(self._routes())
        await servers.listen(stack, config.visibility_address, api, self._tls.listener(ask_for_certificate=True))
        self._spawn(aggregation.announce(client))
        scrape = web.get("/metrics", servers.metrics_handler(client, parts.metrics.registry))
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
        parts = self._parts
        explainer = Explainer(self._config, parts.frameworks, parts.caches, parts.jobs, parts.scope, parts.sync)
        return [*insight_routes(explainer), *Visibility(parts.caches, parts.sync.loop).routes()]

    def _keep(self, election: Election) -> None:
        self._spawn(election.keep())
        self._stack.push_async_callback(self._resign, election)
        self._client.before_write = election.check

    async def _resign(self, election: Election) -> None:
        self._parts.metrics.gauges.leading = False
        if not self._parts.work.cut_short:  # A write that may still land is given the rest of the Lease to do so.
            await election.resign()
            self._client.before_write = lambda: None  # Only webhooks are left, and any replica serves those.

    async def _fill_caches(self) -> None:
        if await _despite_blips(lambda: self._client.get(CRDS, "", f"{WORKLOADS.plural}.{WORKLOADS.group}")) is None:
            raise KuotaError("the cluster has no Workload CRD; run `kuota install` first")
        for informer in (*self._parts.informers, self._parts.discovery.crds):
            self._spawn(informer.run(may_lag=informer is self._parts.caches.workloads))  # until `catch_up`
        self._spawn(self._parts.discovery.run(discovered := asyncio.Event()))
        try:
            async with asyncio.timeout(self._config.controller.cache_sync_timeout):
                await discovered.wait()
                for informer in self._parts.informers:
                    await informer.synced.wait()
        except TimeoutError:
            kinds = ", ".join(i.resource.kind for i in self._parts.informers if not i.synced.is_set()) or "CRD"
            raise KuotaError(f"could not list {kinds} objects within controller.cacheSyncTimeout") from None

    async def _lead(self) -> None:
        await lead(self._parts, self._stack)
        self._health.watch(self._parts.work, self._parts.sync.loop)
        self._api.leading = True
        self._stack.callback(setattr, self._api, "leading", False)
        gc.freeze()  # What has been loaded is long-lived, and need not be scanned again.
        log.info("scheduling", extra={"workloads": len(self._parts.caches.workloads.items)})
