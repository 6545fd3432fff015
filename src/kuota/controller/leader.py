"""What only the leader does, in the order in which it starts."""

import asyncio
from contextlib import AsyncExitStack, suppress
from functools import partial

from kuota.api.gates import places_pods
from kuota.controller.budgets.billing import Billing
from kuota.controller.checks.multicluster.dispatcher import Dispatcher
from kuota.controller.cluster.events import Events
from kuota.controller.components import Components
from kuota.controller.explain.unschedulable import UnschedulablePods
from kuota.controller.jobs.reconciler import JobReconciler
from kuota.controller.pods.unadmitted_jobs import UnadmittedJobs
from kuota.controller.queues.reconciler import QueueReconciler
from kuota.controller.topology.node_sync import NodeSync
from kuota.controller.topology.reconciler import PlacementReconciler
from kuota.controller.topology.second_pass import SecondPass
from kuota.controller.topology.ungater import Ungater
from kuota.controller.topology.watches import NodeWatches
from kuota.controller.workloads.reconciler import WorkloadReconciler

_NODES_SECONDS = 30


async def lead(parts: Components, stack: AsyncExitStack) -> None:
    """Call with caches that have every earlier write. Returns once all is running."""
    stack.push_async_callback(parts.work.close)
    events = Events(parts.client, parts.work)
    _start_plugins(parts, events, stack)
    unadmitted = await _charge_what_runs(parts)
    await _start_placement(parts, events)
    await _start_reconcilers(parts, events, unadmitted)
    # Nothing has been decided or written until here.
    parts.quota_gate.start(parts.work, events)
    stack.callback(parts.quota_gate.stop)
    parts.spawn(parts.sync.loop.run())
    parts.work.open()


def _start_plugins(parts: Components, events: Events, stack: AsyncExitStack) -> None:
    """The scheduler is told again about the Workloads of which these learn something."""
    workloads = parts.sync.workloads
    parts.sizing.on_answer.add(workloads.refresh)
    parts.sizing.on_note.add(events.on_owners)
    stack.push_async_callback(parts.sizing.close)
    parts.clusters.start(parts.work)
    parts.clusters.on_change.add(workloads.refresh_plugins)
    stack.push_async_callback(parts.clusters.close)
    parts.disruption_budgets.on_all.add(workloads.refresh_plugins)
    parts.disruption_budgets.on_workload.add(partial(parts.sync.loop.before_next_cycle, workloads.refresh))


async def _charge_what_runs(parts: Components) -> UnadmittedJobs:
    await parts.sync.load()
    await parts.pod_sync.load()
    billing = Billing(parts.client, parts.config, parts.caches, parts.sync, parts.work)
    await billing.start()
    billing.follow_pods(parts.pod_sync)
    unadmitted = UnadmittedJobs(parts.jobs, parts.scope, parts.sync, parts.pod_sync.account)
    await unadmitted.charge_all()
    return unadmitted


async def _start_placement(parts: Components, events: Events) -> None:
    caches, sync, pods = parts.caches, parts.sync, parts.placed_pods
    nodes = NodeSync(parts.node_caches, caches.topologies, parts.pods, parts.placements, sync)
    watches = NodeWatches(caches, parts.node_caches, nodes)
    if places_pods(parts.config.feature_gates):
        parts.spawn(watches.run())
        parts.spawn(parts.disruption_budgets.run())
        with suppress(TimeoutError):  # Then only the queues with a Topology wait, and the watches log why.
            async with asyncio.timeout(_NODES_SECONDS):
                await watches.ready.wait()
                await parts.disruption_budgets.ready.wait()
    second_pass = SecondPass(sync, nodes, parts.placements, events, parts.config.feature_gates)
    ungater = Ungater(parts.client, pods, events)
    ungater.on_ungated.add(parts.metrics.note_pod_placed)
    PlacementReconciler(caches, parts.node_caches, sync, nodes, pods, second_pass, ungater, parts.work).start(
        parts.pods
    )


async def _start_reconcilers(parts: Components, events: Events, unadmitted: UnadmittedJobs) -> None:
    """They only note what has changed and work through `work`, so their order does not matter."""
    config, caches, jobs, sync, work = parts.config, parts.caches, parts.jobs, parts.sync, parts.work
    await JobReconciler(
        parts.client, config, caches, jobs, parts.scope, sync, unadmitted, parts.pod_sync, events, work
    ).start()
    await WorkloadReconciler(parts.client, config, caches, jobs, sync, work).start()
    sync.workloads.on_change.add(events.announce)
    UnschedulablePods(caches, parts.pod_sync, parts.sizing, work).start()
    parts.metrics.start()
    parts.default_queues.start(work)
    parts.runtimes.start(work)
    parts.provisioning.start(work)
    Dispatcher(config, caches, jobs, sync.workloads.by_job, parts.sizing, parts.clusters, sync.loop.view, work).start()
    queues = QueueReconciler(config, caches, sync.loop, work)
    parts.spawn(queues.run())
    parts.spawn(queues.sample_usage())
