"""Asks the API server who somebody is, and what they may do."""

from msgspec import json

from kuota.api.documents import Json, dig
from kuota.api.meta import Resource
from kuota.api.resources import ACCESS_REVIEWS, SELF_REVIEWS, TOKEN_REVIEWS
from kuota.kube.client import Client


async def own_username(client: Client) -> str:
    return str(dig(await _review(client, SELF_REVIEWS), "userInfo.username"))


async def token_owner(client: Client, token: str) -> Json | None:
    status = await _review(client, TOKEN_REVIEWS, spec={"token": token})
    return status["user"] if status.get("authenticated") else None


async def allowed(client: Client, user: Json, **attributes: Json) -> bool:
    """`attributes` is resourceAttributes or nonResourceAttributes, as in a SubjectAccessReview."""
    identity = {"user": user.get("username"), **{key: user.get(key) for key in ("uid", "groups", "extra")}}
    return bool((await _review(client, ACCESS_REVIEWS, spec=identity | attributes)).get("allowed"))


async def _review(client: Client, resource: Resource, **fields: Json) -> Json:
    body = {"apiVersion": resource.api_version, "kind": resource.kind, **fields}
    status: Json = json.decode(await client.create(resource, "", body))["status"]
    return status
