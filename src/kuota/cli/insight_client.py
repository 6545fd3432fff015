"""Gets answers under the caller's own rights: from the controller, or else by working them out here."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, TypeVar

import click
from msgspec import json

from kuota import files
from kuota.api.config import Configuration
from kuota.api.documents import Json, dig
from kuota.api.errors import KuotaError
from kuota.api.meta import Metadata, Resource
from kuota.api.resources import EVENTS, WORKLOADS
from kuota.api.workload import QUOTA_RESERVED, Workload
from kuota.cli import lookup, runtime
from kuota.insight import record
from kuota.insight.answers import (
    CLUSTER_OVERVIEWS,
    CURRENT,
    EXPLANATIONS,
    NODE_OVERVIEWS,
    OVERVIEWS,
    PREVIEWS,
    Explanation,
    NodeOverview,
    Overview,
)
from kuota.kube.client import ApiError, Client
from kuota.kube.retry import COMMAND, retry

if TYPE_CHECKING:
    from kuota.controller.explain.observer import Observer

A = TypeVar("A", Explanation, Overview, NodeOverview)
_LEADER_ATTEMPTS = 17
_ONLY_RECORDED = "No kuota controller answers, and you may not list the queues, so this is what the Workload records."


def ask(
    question: Callable[["InsightClient"], Awaitable[None]],
    follow: bool,
    config_file: Path | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """`follow` is for a caller that will ask again. `config_file` matters only where no controller answers."""
    config = files.load_configuration(config_file)

    async def main() -> None:
        async with runtime.connect(kubeconfig, context) as client, AsyncExitStack() as stack:
            await question(InsightClient(client, config if config_file else None, follow, stack))

    if not runtime.run(main()) and not follow:
        raise click.Abort


class InsightClient:
    def __init__(self, client: Client, config: Configuration | None, follow: bool, stack: AsyncExitStack) -> None:
        self._client, self._config, self._follow, self._stack = client, config, follow, stack
        self.namespace = client.default_namespace
        self._observer: Observer | None = None
        self._starting = asyncio.Lock()

    async def overview(self, namespace: str | None, search: str = "", limit: int = 100) -> Overview:
        """Of one namespace, or with "" of all. None means all, or else the context's for one who may not see all."""
        if namespace is None:
            try:
                return await self.overview("", search, limit)
            except ApiError as error:
                if error.status != 403:
                    raise
            namespace = self.namespace
        if await self._controller_answers():
            path = (OVERVIEWS if namespace else CLUSTER_OVERVIEWS).path(namespace, CURRENT)
            params = {"search": search, "limit": str(limit)}
            return json.decode(await self._from_leader("GET", path, params=params), type=Overview)
        observer = await self._observe()
        return _noted(await (await observer.insight()).overview(namespace, search, limit), observer.note)

    async def nodes(self, within: str, limit: int) -> NodeOverview:
        if await self._controller_answers():
            path, params = NODE_OVERVIEWS.path("", CURRENT), {"within": within, "limit": str(limit)}
            return json.decode(await self._from_leader("GET", path, params=params), type=NodeOverview)
        observer = await self._observe()
        insight = await observer.insight()
        if observer.nodes_refused:
            raise observer.nodes_refused
        answer = insight.nodes(within, limit)
        return _noted(answer, f"{answer.note} {observer.note}".strip())

    async def explain(self, namespace: str, reference: str) -> Explanation:
        resource, name = lookup.parse_reference(reference)
        answers = await self._controller_answers()
        job = await lookup.find_job(self._client, resource, namespace, name)
        if workload := await lookup.find_workload(self._client, resource, job.metadata):
            answer = await self._explain(workload, answers)
            if owner := workload.metadata.controller:
                answer.timeline = record.with_events(answer.timeline, await self._events(namespace, owner.uid))
            return answer
        answer = await self.preview(
            namespace, {"apiVersion": resource.api_version, "kind": resource.kind} | job.unpack()
        )
        return answer if answer.state == "NotQueued" else await self._not_taken_up(answer, job.metadata)

    async def preview(self, namespace: str, manifest: Json) -> Explanation:
        if await self._controller_answers():
            body = PREVIEWS.new(CURRENT, namespace, spec={"job": manifest})
            return json.decode(await self._from_leader("POST", PREVIEWS.path(namespace), body), type=Explanation)
        from kuota.controller.explain.observer import without_resizing

        observer = await self._observe()
        return _noted(
            await (await observer.insight()).preview(namespace, without_resizing(manifest), True), observer.note
        )

    async def _explain(self, workload: Workload, controller_answers: bool) -> Explanation:
        namespace, name = workload.metadata.namespace, workload.metadata.name
        if controller_answers:
            return json.decode(await self._from_leader("GET", EXPLANATIONS.path(namespace, name)), type=Explanation)
        if record.state_of(workload) != "Waiting":
            return record.from_status(workload, time())
        try:
            observer = await self._observe()
        except ApiError as error:
            if error.status != 403:
                raise
            return _noted(record.from_status(workload, time()), _ONLY_RECORDED)
        answer = await (await observer.insight()).explain(namespace, name, see_all=True)
        if answer is None:
            return record.from_status(workload, time())
        # Kueue has features that kuota lacks, so its own word stands beside ours.
        if (told := workload.status.condition(QUOTA_RESERVED)) and told.message:
            return _noted(answer, f"{observer.note} The Workload itself records: {told.message}")
        return _noted(answer, observer.note)

    async def _not_taken_up(self, answer: Explanation, job: Metadata) -> Explanation:
        """Nothing is wrong with the job itself, and yet it has no Workload."""
        warnings = [e["message"] for e in await self._events(job.namespace, job.uid) if e.get("reason") == "NotQueued"]
        usual = "It may have ended, or the controller may not have seen it yet."
        headline, details = f"{answer.job} has no Workload.", warnings[-1:] or [usual]
        return Explanation(
            metadata=Metadata(job.name, job.namespace),
            job=answer.job,
            reason="NoWorkload",
            headline=headline,
            details=details,
            note=answer.note,
        )

    async def _events(self, namespace: str, uid: str) -> list[Json]:
        """Oldest first, and none for a caller who may not list them."""
        with suppress(ApiError):
            params = {"fieldSelector": f"involvedObject.uid={uid}"}
            events: list[Json] = json.decode(await self._client.request("GET", EVENTS.path(namespace), None, params))[
                "items"
            ]
            return sorted(events, key=lambda event: dig(event, "metadata.name", ""))  # A name ends in its time.
        return []

    async def _from_leader(self, method: str, path: str, body: object = None, params: Json | None = None) -> bytes:
        """While the controller starts or its replicas change over, it answers 503."""
        request = partial(self._client.request, method, path, body, params)
        return await retry(request, COMMAND, lambda error: error.status == 503, attempts=_LEADER_ATTEMPTS)

    async def _controller_answers(self) -> bool:
        """Asked before every answer, which is also how a lost cluster is noticed."""
        if await self._served(EXPLANATIONS):
            return True
        if not await self._served(WORKLOADS):
            raise KuotaError(
                f"the cluster does not serve {WORKLOADS.api_version}; install kuota, or Kueue 0.15 or later"
            )
        return False

    async def _served(self, resource: Resource) -> bool:
        try:
            return bool(await self._client.request("GET", f"/apis/{resource.api_version}"))
        except ApiError as error:
            if error.status not in (404, 503):
                raise
            return False

    async def _observe(self) -> "Observer":
        from kuota.controller.explain.observer import Observer  # This imports most of the controller.

        async with self._starting:
            if self._observer is None:
                observer = Observer(self._client, self._config, self._stack)
                try:
                    await observer.start(self._follow)
                except ApiError as error:
                    raise ApiError(error.status, f"no kuota controller answers, and {error}") from None
                self._observer = observer
        return self._observer


def _noted(answer: A, note: str) -> A:
    answer.note = note
    return answer
