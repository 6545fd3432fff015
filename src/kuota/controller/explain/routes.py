"""The resources of insight.kuota.dev in the aggregated API."""

from msgspec import json

from kuota.api.documents import Json, to_json
from kuota.api.errors import InvalidError
from kuota.api.meta import Model
from kuota.api.resources import WORKLOADS
from kuota.controller.explain.explainer import Explainer
from kuota.controller.serving.aggregated import Call, Route
from kuota.insight.answers import (
    CLUSTER_OVERVIEWS,
    CURRENT,
    EXPLANATIONS,
    MOST_ROWS,
    NODE_OVERVIEWS,
    OVERVIEWS,
    PREVIEWS,
)
from kuota.kube.client import ApiError


class _Question(Model):
    job: Json


class _Preview(Model):
    spec: _Question


def insight_routes(insight: Explainer) -> list[Route]:
    async def explain(call: Call) -> Json:
        answer = await insight.explain(call.namespace, call.name, await call.may("list", WORKLOADS))
        if answer is None:
            raise ApiError(404, f"there is no Workload {call.name} in namespace {call.namespace}")
        return to_json(answer)

    async def preview(call: Call) -> Json:
        job = json.decode(call.body, type=_Preview).spec.job
        return to_json(await insight.preview(call.namespace, job, await call.may("list", WORKLOADS)))

    async def overview(call: Call) -> Json:
        return to_json(await insight.overview(call.namespace, call.query.get("search", ""), _overview_limit(call)))

    async def nodes(call: Call) -> Json:
        return to_json(insight.nodes(call.query.get("within", ""), _overview_limit(call)))

    return [
        Route(EXPLANATIONS, "get", explain),
        Route(PREVIEWS, "create", preview),
        Route(OVERVIEWS, "get", overview),
        Route(CLUSTER_OVERVIEWS, "get", overview),
        Route(NODE_OVERVIEWS, "get", nodes),
    ]


def _overview_limit(call: Call) -> int:
    if call.name != CURRENT:
        raise ApiError(404, f"the only overview is named {CURRENT}")
    limit = call.query.get("limit", "100")
    if not (limit.isdecimal() and len(limit) < 9 and int(limit) <= MOST_ROWS):
        raise InvalidError(f"limit must be a whole number from 0 to {MOST_ROWS}")
    return int(limit)
