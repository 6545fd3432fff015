"""Asks the API server who somebody is, and what they may do."""

import time

from msgspec import json

from kuota.api.documents import Json, dig
from kuota.api.meta import Resource
from kuota.api.resources import ACCESS_REVIEWS, SELF_REVIEWS, TOKEN_REVIEWS
from kuota.kube.client import Client

_TRUST_SECONDS = 10


class Authorizer:
    """Remembers each yes for a few seconds, so that those who poll do not use up the client's rate."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._granted: set[bytes] = set()
        self._forget_at = 0.0

    async def allows(self, user: Json, **attributes: Json) -> bool:
        if time.monotonic() > self._forget_at:
            self._granted, self._forget_at = set(), time.monotonic() + _TRUST_SECONDS
        granted, question = self._granted, json.encode([user, attributes])
        if question not in granted and await allowed(self._client, user, **attributes):
            granted.add(question)
        return question in granted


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
