"""Counts what Workloads reserve and what their pods use beyond that, saves it, and enforces budgets.

A record says up to when it counts. After a restart, the time since then is made up from the Workloads' own
timestamps, so nothing is counted twice.
"""

import logging
import math
import time
from datetime import timedelta

from kuota.api.config import Configuration
from kuota.api.errors import InvalidError
from kuota.api.meta import Object
from kuota.api.resources import CONFIG_MAPS
from kuota.api.usage import EPOCH, UsageRecord
from kuota.api.workload import ADMITTED, FINISHED, Workload
from kuota.controller.admission.scheduler_sync import SchedulerSync
from kuota.controller.admission.workload_info import assignment_of
from kuota.controller.budgets.usage_records import stored_records
from kuota.controller.cluster.caches import Caches
from kuota.controller.pods.pod_sync import Excess, PodSync
from kuota.kube.client import Client
from kuota.kube.workqueue import Lane, WorkQueue, persist
from kuota.scheduling.model.run_times import gpus_in
from kuota.scheduling.policies.budgets import Account, Payer

# Seconds between saves. A job that is deleted or evicted takes its timestamps with it, so that is saved promptly.
_SAVE_EVERY, _SAVE_BUDGETED_EVERY, _SAVE_PROMPTLY = 60, 10, 0.5
_SAVES_A_SECOND = 10  # over all queues, which stretches those

log = logging.getLogger(__name__)


class Billing:
    def __init__(
        self, client: Client, config: Configuration, caches: Caches, sync: SchedulerSync, work: WorkQueue
    ) -> None:
        self._client, self._namespace, self._caches = client, config.namespace, caches
        self._sync, self._work = sync, work
        self._budgets = sync.loop.budgets
        self._unreadable: set[str] = set()

    async def start(self) -> None:
        """Before the first admission, so that a spent budget stays spent."""
        await persist(self._load, self._namespace)
        workloads = self._caches.workloads
        charged = [*workloads.items.values(), *self._sync.workloads.by_job.all_deleted]
        for workload in sorted(charged, key=lambda workload: _finished_at(workload) or math.inf):
            workloads.tell(self._on_workload, None, workload)
        self._sync.workloads.on_change.add(self._on_workload)
        self._sync.queues.on_edit.add(self._on_queue)
        self._work.add(self._review, None, Lane.QUOTA, after=self._enforce() or 0)

    def follow_pods(self, pods: PodSync) -> None:
        for excess in pods.excesses:
            self._start_excess(excess, pods.known_since(excess))
        pods.on_excess.add(self._on_excess)

    async def _load(self, namespace: str) -> None:
        for config_map in await stored_records(self._client, namespace):
            try:
                record = config_map.record()
            except InvalidError as error:
                log.error("a usage record cannot be read, and is left as it is", extra={"cause": str(error)})
                self._unreadable.add(config_map.metadata.name)
                continue
            days = {(day - EPOCH).days: used for day, used in record.days.items()}
            self._budgets.open(Payer(record.cluster_queue, record.local_queue), Account(days, record.through))

    async def _save(self, payer: Payer) -> float | None:
        account = self._budgets.settle(payer, time.time())
        days = {EPOCH + timedelta(day): {r: round(n, 3) for r, n in used.items()} for day, used in account.days.items()}
        if (record := UsageRecord(1, *payer, account.through, days)).name not in self._unreadable:
            await self._client.apply(CONFIG_MAPS, record.stored_in(self._namespace))
        return self._pause_between_saves(payer) if payer in self._budgets.running else None

    def _pause_between_saves(self, payer: Payer) -> float:
        usual = _SAVE_BUDGETED_EVERY if self._budgets.is_budgeted(payer) else _SAVE_EVERY
        return max(usual, len(self._budgets.running) / _SAVES_A_SECOND)

    async def _review(self, _: None) -> float | None:
        return self._enforce()

    def _enforce(self) -> float | None:
        """Returns the seconds until it is due again."""
        with self._sync.loop.changing() as scheduler:
            due = scheduler.budgets.enforce(now := time.time())
        return max(0.05, due - now) if due < math.inf else None

    def _on_queue(self, old: Object | None, new: Object | None) -> None:
        if new and self._budgets.limits and (old is None or old.metadata.annotations != new.metadata.annotations):
            self._work.add(self._review, None, Lane.QUOTA, after=self._enforce() or 0)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        before, after = _charged_for(old), _charged_for(new)
        if before == after:
            return
        now, budgets = time.time(), self._budgets
        if old and before and not old.finished:
            ended = (new and _finished_at(new)) or now
            budgets.stop(before[0], old.metadata.uid, ended)
            self._note_change(before[0], stopped=True, traceless=after is None)
        if new and after:
            payer, since, *_ = after
            used, finished = assignment_of(new).usage, new.status.true(FINISHED)
            if not (finished and before):
                budgets.start(payer, new.metadata.uid, used, now if before and before[1] == since else since)
                self._note_change(payer, stopped=False)
            if finished:
                budgets.stop(payer, new.metadata.uid, finished.since)
            if finished and finished.reason == "Succeeded":
                gpus = gpus_in(assignment_of(new, whole=True).usage)
                with self._sync.loop.changing() as scheduler:
                    scheduler.note_run_time(new.metadata.uid, payer.local_queue, gpus, finished.since - since)

    def _on_excess(self, old: Excess | None, new: Excess | None) -> None:
        now = time.time()
        if old:
            self._budgets.stop(payer := Payer(old.cluster_queue, old.local_queue), old.uid, now)
            self._note_change(payer, stopped=new is None, traceless=new is None)
        if new:
            self._start_excess(new, now)

    def _start_excess(self, excess: Excess, since: float) -> None:
        self._budgets.start(payer := Payer(excess.cluster_queue, excess.local_queue), excess.uid, excess.usage, since)
        self._note_change(payer, stopped=False)

    def _note_change(self, payer: Payer, stopped: bool, traceless: bool = False) -> None:
        pause = self._pause_between_saves(payer)
        if traceless:
            pause = max(_SAVE_PROMPTLY, len(self._budgets.running) / _SAVES_A_SECOND)
        if self._budgets.limits and self._budgets.is_budgeted(payer):
            pause = _SAVE_PROMPTLY if stopped else pause
            self._work.add(self._review, None, Lane.QUOTA, after=0.05)
        self._work.add(self._save, payer, Lane.NOTICES, after=pause)


def _charged_for(workload: Workload | None) -> tuple[Payer, float, object, bool] | None:
    """Who pays, since when, and whatever else changes the charge."""
    if not (workload and (admission := workload.status.admission) and (admitted := workload.status.true(ADMITTED))):
        return None
    payer = Payer(admission.cluster_queue, f"{workload.metadata.namespace}/{workload.spec.queue_name}")
    return payer, admitted.since, workload.status.reclaimable_pods, workload.finished


def _finished_at(workload: Workload) -> float | None:
    finished = workload.status.true(FINISHED)
    return finished.since if finished else None
