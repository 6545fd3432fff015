"""The listeners' TLS settings, which follow the certificate and the API server's own without a restart."""

import asyncio
import hashlib
import hmac
import logging
import ssl
import time

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from kuota.api.config import Configuration
from kuota.api.errors import KuotaError
from kuota.install.serving_certificate import ensure_certificate, publish_authority, read_certificate
from kuota.kube.client import ApiError, Client
from kuota.kube.credentials import load_key_pair
from kuota.kube.front_proxy import FrontProxy

_RELOAD_SECONDS = 10
_PUBLISH_SECONDS = 60
_SETTLE_SECONDS = 2  # for API servers to see a new bundle

log = logging.getLogger(__name__)


class Tls:
    def __init__(self, client: Client, config: Configuration) -> None:
        self._client, self._config = client, config
        self._pair: list[bytes] = []
        self._published = (b"", 0.0)  # the bundle, and when
        self.front_proxy = FrontProxy()
        self.expires_at = 0.0
        # Replicas know each other by the key that they share.
        self.fingerprint, self.peer_secret = b"", ""

    def listener(self, ask_for_certificate: bool = False) -> ssl.SSLContext:
        """A context that hands each handshake on to the newest one."""
        context = self._blank()
        if ask_for_certificate:
            context.verify_mode = ssl.CERT_OPTIONAL
        context.sni_callback = lambda connection, *_: setattr(connection, "context", self._newest)
        return context

    async def follow(self) -> None:
        complaint = ""
        while True:
            await asyncio.sleep(_RELOAD_SECONDS)
            try:
                await self.load()
                complaint = ""
            except KuotaError as error:
                if str(error) != complaint:
                    complaint = str(error)
                    log.warning("keeping the old certificate", extra={"error": complaint})

    async def load(self) -> None:
        client, config = self._client, self._config
        if config.internal_cert_management.enable:
            stored = await ensure_certificate(client, config)
            await self._publish(stored["ca.crt"], stored["tls.crt"])
            pair = [stored["tls.crt"], stored["tls.key"]]
        else:
            pair = await read_certificate(client, config, "tls.crt", "tls.key")
        front_proxy = await self._read_front_proxy()
        if (pair, front_proxy) != (self._pair, self.front_proxy):
            self._use(pair, front_proxy)

    async def _publish(self, bundle: bytes, certificate: bytes) -> None:
        """A certificate is served only once those who call trust it."""
        published, at = self._published
        if bundle != published or time.monotonic() > at + _PUBLISH_SECONDS:
            await publish_authority(self._client, self._config, bundle, certificate)
            self._published = (bundle, time.monotonic())
        if published and bundle != published:
            await asyncio.sleep(_SETTLE_SECONDS)

    async def _read_front_proxy(self) -> FrontProxy:
        try:
            return await FrontProxy.read(self._client)
        except ApiError as error:
            if not self._pair:  # Webhooks and scheduling can do without.
                log.warning("the aggregated API refuses everybody for now", extra={"error": str(error)})
            return self.front_proxy

    def _use(self, pair: list[bytes], front_proxy: FrontProxy) -> None:
        context = self._blank()
        try:
            load_key_pair(context, *pair)
            certificate = x509.load_pem_x509_certificate(pair[0])
        except (ssl.SSLError, ValueError):
            raise KuotaError("the webhooks' tls.crt and tls.key are not a matching pair in PEM") from None
        # The listener does the asking, but Python shows no answer without this.
        context.verify_mode = ssl.CERT_OPTIONAL
        if front_proxy.authority:
            context.load_verify_locations(cadata=front_proxy.authority)
        if self._pair and pair != self._pair:
            log.info("serving a new certificate", extra={"expires": certificate.not_valid_after_utc.isoformat()})
        self._newest, self._pair, self.front_proxy = context, pair, front_proxy
        self.expires_at = certificate.not_valid_after_utc.timestamp()
        self.fingerprint = certificate.fingerprint(hashes.SHA256())
        self.peer_secret = hmac.new(pair[1], b"kuota replica", hashlib.sha256).hexdigest()

    def _blank(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        newest_only = self._config.tls.min_version == "VersionTLS13"
        context.minimum_version = ssl.TLSVersion.TLSv1_3 if newest_only else ssl.TLSVersion.TLSv1_2
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As in Go, an authority need not be a root.
        return context
