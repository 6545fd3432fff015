"""Reads kubeconfig files and merges them. No message quotes a value, since the files hold secrets."""

import os
import re
from base64 import b64decode
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from kuota.api.documents import without_nulls
from kuota.api.errors import InvalidError
from kuota.api.manifests import MAX_BYTES, read_yaml


class Extension(Struct):
    name: str = ""
    extension: Any = None


class Cluster(Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []


class EnvVar(Struct):
    name: str
    value: str = ""


class Exec(Struct, rename="camel"):
    command: str = ""
    api_version: str = ""
    args: list[str] = []
    env: list[EnvVar] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class AuthProvider(Struct):
    name: str = ""
    config: dict[str, str] = {}


class User(Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None


class Context(Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(Struct):
    """An item of any of the three lists."""

    name: str = ""
    cluster: Cluster = msgspec.field(default_factory=Cluster)
    user: User = msgspec.field(default_factory=User)
    context: Context = msgspec.field(default_factory=Context)


class _File(Struct, rename="kebab"):
    kind: Literal["", "Config"] = ""
    current_context: str = ""
    clusters: list[_Entry] = []
    users: list[_Entry] = []
    contexts: list[_Entry] = []


@dataclass
class Kubeconfig:
    current_context: str = ""
    clusters: dict[str, Cluster] = field(default_factory=dict)
    users: dict[str, User] = field(default_factory=dict)
    contexts: dict[str, Context] = field(default_factory=dict)
    user_files: dict[str, Path] = field(default_factory=dict)  # where each user is written


def kubeconfig_paths(explicit: str | None) -> list[Path]:
    if explicit:
        return [Path(explicit)]
    if listed := os.environ.get("KUBECONFIG"):
        return [Path(name) for name in listed.split(os.pathsep) if name]
    return [Path("~/.kube/config").expanduser()]


def load_kubeconfig(explicit: str | None) -> Kubeconfig:
    """The first file to set the current context wins, and so does the first to have an entry of some name, whole."""
    merged = Kubeconfig()
    for path in kubeconfig_paths(explicit):
        try:
            if not (explicit or path.exists()):
                continue
            one = _parse(read_file(path), path)
        except (InvalidError, OSError) as error:  # Going on without it could lead to another cluster.
            raise InvalidError(f"cannot use the kubeconfig {path}: {error}") from None
        merged = Kubeconfig(
            merged.current_context or one.current_context,
            one.clusters | merged.clusters,
            one.users | merged.users,
            one.contexts | merged.contexts,
            one.user_files | merged.user_files,
        )
    return merged


def read_file(path: Path | str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidError(f"cannot read {path}: {error.strerror}") from None


def inline_or_file(name: str, data: str, path: str) -> bytes:
    """The value of a field that can be written as `name`-data, in base64, or as the path `name`."""
    if data and path:
        raise InvalidError(f"it has both {name} and {name}-data")
    if path:
        return read_file(path)
    try:
        return b64decode(re.sub("[\r\n]", "", data), validate=True)
    except ValueError:
        raise InvalidError(f"{name}-data is not in base64") from None


def _parse(data: bytes, path: Path) -> Kubeconfig:
    try:
        documents = read_yaml(data, "")
    except InvalidError as error:
        line = re.match(r":(\d+):", str(error))
        raise InvalidError("it is not valid YAML" + (f", at line {line[1]}" if line else "")) from None
    try:
        written = msgspec.convert(without_nulls(documents[0]) if documents else {}, _File)
    except msgspec.ValidationError as error:
        raise InvalidError(str(error).replace("`$.", "`")) from None
    config = Kubeconfig(
        written.current_context,
        {name: entry.cluster for name, entry in _by_name("clusters", written.clusters).items()},
        {name: entry.user for name, entry in _by_name("users", written.users).items()},
        {name: entry.context for name, entry in _by_name("contexts", written.contexts).items()},
        {entry.name: path.absolute() for entry in written.users},
    )
    _resolve_paths(config, path.absolute().parent)
    return config


def _by_name(section: str, entries: list[_Entry]) -> dict[str, _Entry]:
    named: dict[str, _Entry] = {}
    for entry in entries:
        if named.setdefault(entry.name, entry) is not entry:
            raise InvalidError(f"two {section} have the name {entry.name!r}")
    return named


def _resolve_paths(config: Kubeconfig, folder: Path) -> None:
    """A path is relative to the file that has it."""

    def resolved(path: str) -> str:
        return path and os.path.normpath(folder / path)

    for cluster in config.clusters.values():
        cluster.certificate_authority = resolved(cluster.certificate_authority)
    for user in config.users.values():
        user.token_file = resolved(user.token_file)
        user.client_certificate, user.client_key = resolved(user.client_certificate), resolved(user.client_key)
        if user.exec and os.sep in user.exec.command:  # A bare name is looked for in PATH.
            user.exec.command = resolved(user.exec.command)
