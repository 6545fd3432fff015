"""The file that a move saves first: everything of Kueue's, as a List that kubectl can read."""

from msgspec import DecodeError, json

from kuota.api import resources
from kuota.api.documents import Json, dig
from kuota.api.errors import InvalidError
from kuota.install import kinds
from kuota.install.migration.kueue import Kueue
from kuota.install.migration.survey import Contents
from kuota.kube.client import Client

MAX_BYTES = 2**30
_SERVER_FIELDS = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")


async def cluster_id(client: Client) -> str:
    return str(dig(await client.get_json(resources.NAMESPACES, "", "kube-system"), "metadata.uid"))


def pack(cluster: str, kueue: Kueue, contents: Contents) -> bytes:
    installed = [kueue.deployment, *kueue.hooks, *kueue.api_services, *contents.crds]
    items = [*map(_as_manifest, installed), *(obj for found in contents.objects.values() for obj in found)]
    return json.encode(
        {"apiVersion": "v1", "kind": "List", "cluster": cluster, "config": kueue.settings, "items": items}
    )


def unpack(data: bytes, source: str, cluster: str) -> tuple[Kueue, list[Json]]:
    """Kueue as it was installed, and its CRDs."""
    if len(data) > MAX_BYTES:
        raise InvalidError(f"{source}: larger than 1 GiB")
    try:
        saved = json.decode(data.removeprefix(b"\xef\xbb\xbf"))

        def those(*wanted: str) -> list[Json]:
            return [obj for obj in saved["items"] if obj["kind"] in wanted]

        (deployment,) = those(kinds.DEPLOYMENTS.kind)
        hooks = those(*(kind.kind for kind in kinds.HOOKS))
        kueue = Kueue(deployment, hooks, those(kinds.API_SERVICES.kind), saved["config"])
        origin = saved["cluster"]
    except (DecodeError, LookupError, TypeError, ValueError, RecursionError):
        raise InvalidError(f"{source}: not a backup that `kuota migrate` wrote") from None
    if origin != cluster:
        raise InvalidError(f"{source}: this backup is of another cluster")
    return kueue, those(resources.CRDS.kind)


def _as_manifest(obj: Json) -> Json:
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _SERVER_FIELDS}
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": metadata}
