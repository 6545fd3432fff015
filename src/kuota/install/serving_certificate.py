"""Where the webhooks' certificate comes from: a Secret that kuota fills, or a folder that somebody else does."""

from base64 import b64decode, b64encode
from pathlib import Path
from urllib.parse import urlsplit

from kuota.api.config import Configuration
from kuota.api.crds import DEFINITIONS
from kuota.api.documents import Json, dig
from kuota.api.errors import KuotaError
from kuota.api.meta import Resource
from kuota.api.resources import CRDS, SECRETS
from kuota.install import aggregation
from kuota.install.hooks import CONFIGURATIONS
from kuota.kube import certificates
from kuota.kube.client import ApiError, Client

_ATTEMPTS = 5


async def ensure_certificate(client: Client, config: Configuration, *hosts: str) -> dict[str, bytes]:
    """The Secret's files, made anew if they are missing, broken, near their end, or not for `hosts` too.

    The old authority stays in ca.crt, so that replicas need not change over at the same moment.
    """
    settings = config.internal_cert_management
    if not settings.enable:
        return {}
    wanted = {f"{settings.webhook_service_name}.{config.namespace}.svc", *hosts}
    for _ in range(_ATTEMPTS):
        secret = await _secret(client, config)
        stored = _files(secret)
        covered = certificates.hosts_of(stored.get("tls.crt", b""))
        if wanted <= covered and certificates.is_sound(stored):
            return stored
        files = certificates.issue(sorted(wanted | covered))
        files["ca.crt"] += certificates.newest_authority(stored.get("ca.crt", b""))
        data = {name: b64encode(pem).decode() for name, pem in files.items()}
        if await _write(
            client, SECRETS, secret or SECRETS.new(settings.webhook_secret_name, config.namespace), data=data
        ):
            return files
    raise KuotaError(f"Secret {config.namespace}/{settings.webhook_secret_name} keeps changing")


async def read_certificate(client: Client, config: Configuration, *files: str) -> list[bytes]:
    """The contents of ca.crt, tls.crt or tls.key."""
    if not config.internal_cert_management.enable:
        return [_read(Path(config.webhook.cert_dir, name)) for name in files]
    stored = _files(await _secret(client, config))
    if missing := [name for name in files if name not in stored]:
        secret = f"{config.namespace}/{config.internal_cert_management.webhook_secret_name}"
        raise KuotaError(f"Secret {secret} has no {missing[0]}; run `kuota install` first")
    return [stored[name] for name in files]


async def publish_authority(client: Client, config: Configuration, bundle: bytes, certificate: bytes) -> None:
    """Put the bundle wherever the API server is told to call a host that the certificate is for."""
    encoded, hosts = b64encode(bundle).decode(), certificates.hosts_of(certificate)
    for resource, name in (
        *((CRDS, f"{d.resource.plural}.{d.resource.group}") for d in DEFINITIONS),
        *CONFIGURATIONS,
        *((aggregation.API_SERVICES, name) for name in aggregation.NAMES),
    ):
        for _ in range(_ATTEMPTS):
            obj = await client.get_json(resource, "", name) or {}
            body, targets = _targets(resource, obj)
            stale = [target for target in targets if _host(target) in hosts and target.get("caBundle") != encoded]
            for target in stale:
                target["caBundle"] = encoded
            if not stale or await _write(client, resource, obj, **body):
                break
        else:
            raise KuotaError(f"{resource.kind} {name} keeps changing")


def _targets(resource: Resource, obj: Json) -> tuple[Json, list[Json]]:
    """A patch that changes nothing yet, and the parts of it that have a caBundle."""
    if resource == CRDS:
        conversion = dig(obj, "spec.conversion", {})
        return {"spec": {"conversion": conversion}}, [dig(conversion, "webhook.clientConfig", {})]
    if resource == aggregation.API_SERVICES:
        spec = obj.get("spec", {})
        return {"spec": spec}, [] if spec.get("insecureSkipTLSVerify") else [spec]
    webhooks = obj.get("webhooks") or []
    return {"webhooks": webhooks}, [webhook["clientConfig"] for webhook in webhooks]


def _host(target: Json) -> str | None:
    service = target.get("service")
    return f"{service['name']}.{service['namespace']}.svc" if service else urlsplit(target.get("url", "")).hostname


async def _write(client: Client, resource: Resource, obj: Json, **fields: object) -> bool:
    """Create the object, or patch this very version of it. False if another replica was quicker."""
    meta = obj["metadata"]
    try:
        if version := meta.get("resourceVersion"):
            patch = {"metadata": {"resourceVersion": version}, **fields}
            await client.patch(resource, meta.get("namespace", ""), meta["name"], patch)
        else:
            await client.create(resource, meta.get("namespace", ""), obj | fields)
    except ApiError as error:
        if error.status != 409:
            raise
        return False
    return True


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise KuotaError(f"webhook.certDir: cannot read {path}: {error.strerror}") from None


async def _secret(client: Client, config: Configuration) -> Json | None:
    return await client.get_json(SECRETS, config.namespace, config.internal_cert_management.webhook_secret_name)


def _files(secret: Json | None) -> dict[str, bytes]:
    return {name: b64decode(value) for name, value in dig(secret, "data", {}).items() if value}
