"""Runs a kubeconfig's credential plugin, such as those of EKS, GKE and kubelogin."""

import asyncio
import os
import shutil
from asyncio.subprocess import DEVNULL, PIPE
from datetime import datetime

from msgspec import DecodeError, Struct, json

from kuota.api.documents import Json
from kuota.api.errors import InvalidError
from kuota.kube.auth.kubeconfig import Cluster, Exec

_GROUP = "client.authentication.k8s.io"
# Each version's default for interactiveMode.
_VERSIONS = {f"{_GROUP}/v1": "", f"{_GROUP}/v1beta1": "IfAvailable"}


class PluginCredential(Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""  # in PEM
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Reply(Struct, rename="camel"):
    api_version: str = ""
    status: PluginCredential | None = None


async def run_plugin(plugin: Exec, cluster: Cluster, authority: bytes) -> PluginCredential:
    """It shares this process's standard error, and its standard input if that is a terminal, so that it can prompt."""
    interactive = _is_interactive(plugin)
    spec: Json = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authority)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    env = os.environ | {variable.name: variable.value for variable in plugin.env}
    env["KUBERNETES_EXEC_INFO"] = json.encode(request).decode()
    title = f"the credential plugin {plugin.command}"
    if not (program := shutil.which(plugin.command)):
        raise InvalidError(f"{title} is not installed. {plugin.install_hint}".strip())
    try:
        process = await asyncio.create_subprocess_exec(
            program, *plugin.args, stdin=None if interactive else DEVNULL, stdout=PIPE, env=env
        )
    except (OSError, ValueError) as error:
        raise InvalidError(f"{title} cannot be started: {error}") from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise InvalidError(f"{title} failed with exit code {process.returncode}")
    return _credential(title, output, plugin.api_version)


def _is_interactive(plugin: Exec) -> bool:
    if plugin.api_version not in _VERSIONS:
        raise InvalidError(f"exec.apiVersion must be {' or '.join(_VERSIONS)}")
    mode = plugin.interactive_mode or _VERSIONS[plugin.api_version]
    if mode not in ("Never", "IfAvailable", "Always"):
        raise InvalidError("exec.interactiveMode must be Never, IfAvailable or Always")
    if mode == "Always" and not os.isatty(0):
        raise InvalidError(f"the credential plugin {plugin.command} needs a terminal on standard input")
    return mode != "Never" and os.isatty(0)


def _cluster_info(cluster: Cluster, authority: bytes) -> Json:
    details = {
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((entry.extension for entry in cluster.extensions if entry.name == f"{_GROUP}/exec"), None)
    return {"server": cluster.server, "config": config} | {key: value for key, value in details.items() if value}


def _credential(title: str, output: bytes, api_version: str) -> PluginCredential:
    try:
        reply = json.decode(output, type=_Reply)
    except (DecodeError, UnicodeDecodeError):
        raise InvalidError(f"{title} did not print an ExecCredential in JSON") from None
    if reply.api_version != api_version:
        raise InvalidError(f"{title} did not answer in {api_version}")
    status = reply.status or PluginCredential()
    if bool(status.client_certificate_data) != bool(status.client_key_data):
        raise InvalidError(f"{title} gave only one of a certificate and its key")
    if not (status.token or status.client_key_data):
        raise InvalidError(f"{title} gave neither a token nor a certificate")
    return status
