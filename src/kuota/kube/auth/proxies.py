"""Chooses the proxy for a server as Go programs do. Python's own rules know no address ranges, which clusters use."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from kuota.api.errors import InvalidError


def proxy_for(server: str, proxy_url: str = "") -> str | None:
    """`proxy_url` is the kubeconfig's, which goes before the environment."""
    url = URL(server)
    source, proxy = "proxy-url", proxy_url
    if not proxy and not _exempt(url):
        proxy = _variable(source := f"{url.scheme.upper()}_PROXY")
        proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy
    if not proxy:
        return None
    with suppress(ValueError):
        if (parsed := URL(proxy)).scheme in ("http", "https") and parsed.host:
            return proxy
    raise InvalidError(f"{source} must be an http or https URL; kuota does not implement SOCKS proxies")


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _exempt(url: URL) -> bool:
    entries = ("127.0.0.0/8", "::1", *_variable("NO_PROXY").lower().split(","))
    return url.host == "localhost" or any(_covers(entry.strip(), url.host or "", url.port) for entry in entries)


def _covers(entry: str, host: str, port: int | None) -> bool:
    """An entry is *, an address, a range, a domain, or .domain for its subdomains alone. It may have a port."""
    if entry == "*":
        return True
    name, colon, only_port = entry.rpartition(":")
    if colon and (name.endswith("]") or ":" not in name):
        if only_port != str(port):
            return False
        entry = name.strip("[]")
    try:
        address = ip_address(host)
    except ValueError:
        domain = entry.removeprefix("*") if entry.startswith("*.") else entry
        return bool(domain) and (host == domain or host.endswith("." + domain.removeprefix(".")))
    try:
        return address in ip_network(entry, strict=False)
    except ValueError:
        return False
