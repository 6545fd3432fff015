"""How the API server proves itself to an aggregated API, and says on whose behalf it calls."""

from typing import NamedTuple, Self
from urllib.parse import unquote

from aiohttp import web
from msgspec import json

from kuota.api.documents import Json, dig
from kuota.api.resources import CONFIG_MAPS
from kuota.kube.client import Client


class FrontProxy(NamedTuple):
    authority: str = ""  # in PEM
    common_names: tuple[str, ...] = ()  # none stands for any
    username_headers: tuple[str, ...] = ()
    uid_headers: tuple[str, ...] = ()
    group_headers: tuple[str, ...] = ()
    extra_prefixes: tuple[str, ...] = ()

    @classmethod
    async def read(cls, client: Client) -> Self:
        data = dig(await client.get_json(CONFIG_MAPS, "kube-system", "extension-apiserver-authentication"), "data", {})
        lists = ("allowed-names", "username-headers", "uid-headers", "group-headers", "extra-headers-prefix")
        return cls(
            data.get("requestheader-client-ca-file", ""),
            *(tuple(json.decode(data.get(f"requestheader-{name}") or "[]") or ()) for name in lists),
        )

    def user_of(self, request: web.Request) -> Json | None:
        """None unless the API server is calling. The handshake has checked the certificate against `authority`."""
        certificate = request.get_extra_info("peercert")
        if not (certificate and self.authority):
            return None
        names = {value for part in certificate["subject"] for key, value in part if key == "commonName"}
        if self.common_names and names.isdisjoint(self.common_names):
            return None
        usernames, uids, groups = (
            [value for header in headers for value in request.headers.getall(header, ()) if value]
            for headers in (self.username_headers, self.uid_headers, self.group_headers)
        )
        extra: dict[str, list[str]] = {}
        for header, value in request.headers.items():
            for prefix in self.extra_prefixes:
                if header.lower().startswith(prefix.lower()):
                    extra.setdefault(unquote(header[len(prefix) :].lower()), []).append(value)
        if not usernames:
            return None
        return {"username": usernames[0], "uid": uids[0] if uids else "", "groups": groups, "extra": extra}
