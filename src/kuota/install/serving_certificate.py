"""Where the webhooks' certificate comes from: a Secret that kuota fills, or a folder that somebody else does."""

from base64 import b64decode, b64encode
from pathlib import Path

from kuota.api.config import Configuration
from kuota.api.documents import dig
from kuota.api.errors import KuotaError
from kuota.api.resources import SECRETS
from kuota.kube import certificates
from kuota.kube.client import Client


async def ensure_certificate(client: Client, config: Configuration, host: str) -> None:
    """Make one for `host`, unless the Secret has one already or certificates are somebody else's job."""
    settings = config.internal_cert_management
    if not settings.enable:
        return
    stored = await _stored(client, config)
    if not ({"ca.crt", "tls.crt", "tls.key"} <= stored.keys() and certificates.covers(stored["tls.crt"], host)):
        service = f"{settings.webhook_service_name}.{config.namespace}.svc"
        data = {name: b64encode(pem).decode() for name, pem in certificates.issue([host, service]).items()}
        await client.apply(SECRETS, SECRETS.new(settings.webhook_secret_name, config.namespace, data=data))


async def read_certificate(client: Client, config: Configuration, *files: str) -> list[bytes]:
    """The contents of ca.crt, tls.crt or tls.key."""
    if not config.internal_cert_management.enable:
        return [_read(Path(config.webhook.cert_dir, name)) for name in files]
    stored = await _stored(client, config)
    if missing := [name for name in files if name not in stored]:
        secret = f"{config.namespace}/{config.internal_cert_management.webhook_secret_name}"
        raise KuotaError(f"Secret {secret} has no {missing[0]}; run `kuota install` first")
    return [stored[name] for name in files]


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise KuotaError(f"webhook.certDir: cannot read {path}: {error.strerror}") from None


async def _stored(client: Client, config: Configuration) -> dict[str, bytes]:
    secret = await client.get_json(SECRETS, config.namespace, config.internal_cert_management.webhook_secret_name)
    return {name: b64decode(value) for name, value in dig(secret, "data", {}).items() if value}
