"""The wire format of admission and conversion webhooks."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from aiohttp import web
from msgspec import DecodeError, Raw, json

from kuota.api import annotations, conversion
from kuota.api.documents import Json
from kuota.api.errors import KuotaError
from kuota.api.meta import Model

Handler = Callable[[web.Request], Awaitable[web.Response]]
_MOST_PROBLEMS = 20

log = logging.getLogger(__name__)


class Kind(Model):
    group: str
    kind: str


class Request(Model):
    uid: str
    kind: Kind
    operation: str
    user_info: Json
    object: Raw
    old_object: Raw = Raw(b"null")
    namespace: str = ""
    sub_resource: str = ""
    dry_run: bool = False

    @property
    def creating(self) -> bool:
        return self.operation == "CREATE"


@dataclass
class Verdict:
    problems: list[str] = field(default_factory=list)
    patch: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class _Review(Model):
    request: Request


_REVIEWS = json.Decoder(_Review)


def admission(judge: Callable[[Request], Awaitable[Verdict]]) -> Handler:
    async def handle(http: web.Request) -> web.Response:
        try:
            request = _REVIEWS.decode(await http.read()).request
        except DecodeError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        try:
            ignored = _ignored_annotations(request)
            verdict = Verdict(ignored) if ignored else await judge(request)
        except (KuotaError, DecodeError) as error:
            verdict = Verdict([str(error)])
        except Exception as error:
            log.exception("cannot review an object", extra={"kind": request.kind.kind})
            verdict = Verdict(
                [f"kuota cannot read this {request.kind.kind}; is a field missing or of the wrong type? ({error!r})"]
            )
        response: Json = {"uid": request.uid, "allowed": not verdict.problems}
        if verdict.problems:
            response["status"] = {
                "code": 403,
                "reason": "Forbidden",
                "message": "; ".join(verdict.problems[:_MOST_PROBLEMS]),
            }
        elif verdict.patch:
            response |= {"patchType": "JSONPatch", "patch": json.encode(verdict.patch)}
        if verdict.warnings:
            response["warnings"] = verdict.warnings
        return _reply("admission.k8s.io/v1", "AdmissionReview", response)

    return handle


def _ignored_annotations(request: Request) -> list[str]:
    if annotations.PREFIX.encode() not in bytes(request.object):
        return []
    return list(annotations.ignored_annotations(json.decode(request.object), json.decode(request.old_object)))


class _Conversion(Model, rename={"wanted": "desiredAPIVersion"}):
    uid: str
    wanted: str
    objects: list[Json]


class _ConversionReview(Model):
    request: _Conversion


_CONVERSIONS = json.Decoder(_ConversionReview)


async def convert(http: web.Request) -> web.Response:
    try:
        request = _CONVERSIONS.decode(await http.read()).request
    except DecodeError as error:
        raise web.HTTPBadRequest(text=str(error)) from None
    converted = [conversion.convert(obj, request.wanted) for obj in request.objects]
    response = {"uid": request.uid, "convertedObjects": converted, "result": {"status": "Success"}}
    return _reply("apiextensions.k8s.io/v1", "ConversionReview", response)


def _reply(api_version: str, kind: str, response: Json) -> web.Response:
    body = json.encode({"apiVersion": api_version, "kind": kind, "response": response})
    return web.Response(body=body, content_type="application/json")
