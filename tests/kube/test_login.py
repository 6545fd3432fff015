"""kuota and the real kubectl, given the same files and environment, reach the same server as the same user."""

import asyncio
import json
import os
import pty
import re
import shutil
import socket
import ssl
import subprocess
import sys
from base64 import b64encode, urlsafe_b64encode
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import NamedTuple

import pytest
import yaml
from aiohttp import web

from kuota.cli import runtime
from kuota.kube import certificates
from kuota.kube.access import own_username
from kuota.kube.client import ApiError
from kuota.sandbox.control_plane import ADMIN
from tests.harness import Space, eventually

AS_KUOTA = """
import argparse
from kuota.api.resources import SELF_REVIEWS as R
from kuota.cli import runtime
from kuota.api.errors import KuotaError

async def ask(client):
    print((await client.create(R, "", {"apiVersion": R.api_version, "kind": R.kind})).decode())
    print(client.default_namespace)

parser = argparse.ArgumentParser()
parser.add_argument("--kubeconfig"), parser.add_argument("--context")
try:
    runtime.connected(work=ask, **vars(parser.parse_args()))
except KuotaError as error:
    raise SystemExit(str(error))
"""
PLUGIN = """#!/bin/sh
echo $KUBERNETES_EXEC_INFO >> "$HOME/plugin.log"
test -t 0 && echo "Token, please:" >&2 && read TOKEN
printf '{"apiVersion": "%s", "kind": "ExecCredential", "status": {%s"token": "%s"}}' "$1" "$MORE" "$TOKEN"
exit ${CODE:-0}
"""
V1, V1BETA1 = (f"client.authentication.k8s.io/{version}" for version in ("v1", "v1beta1"))
MOUNT = 'mount -t tmpfs none /var/run && cp -r "$HOME/secrets" /var/run/ && exec "$@"'


class Reached(NamedTuple):
    servers: set  # the relays that carried it
    user: str
    namespace: str = "default"
    certificate: bool = False


class Network:
    """`dev`, `prod` and `pod` stand for three clusters, and lead to the one real API server. `proxy` is a proxy."""

    def __init__(self, cluster):
        self.cluster, self.ports, self.used, self.certified = cluster, {}, set(), False
        self.client_files = certificates.issue(["client"], client=True)
        self.authority = cluster.box.plane.authority.read_bytes()
        self.stack, self.grants = AsyncExitStack(), []
        space = Space(cluster, "logins")
        self.tokens = {"admin": cluster.box.plane.tokens[ADMIN]}
        for name in ("ann", "bob"):
            space.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
            path = f"{space.path('ServiceAccount', name)}/token"
            # A JWT with the characters that only URL-safe base64 has.
            issued = lambda: cluster.call("POST", path, {"spec": {}})["status"]["token"]
            self.tokens[name] = eventually(lambda: re.fullmatch(".*[-_].*", issued()))[0]

    async def start(self):
        folder = self.cluster.box.processes.folder
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        tls.verify_mode = ssl.CERT_OPTIONAL
        tls.load_verify_locations(cadata=self.client_files["ca.crt"].decode())
        for name in ("dev", "prod", "pod", "proxy"):
            relay = lambda reader, writer, name=name: self._relay(name, reader, writer)
            server = await asyncio.start_server(relay, "127.0.0.1", ssl=None if name == "proxy" else tls)
            self.ports[name] = server.sockets[0].getsockname()[1]
            self.stack.callback(server.close)
        runner = web.ServerRunner(web.Server(self._issuer))
        await runner.setup()
        self.stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.issuer = f"http://127.0.0.1:{runner.addresses[0][1]}"
        # kubectl's last resort is localhost:8080, unless it is told of another.
        nowhere = self.stack.enter_context(socket.socket())
        nowhere.bind(("127.0.0.1", 0))
        self.nowhere = f"http://127.0.0.1:{nowhere.getsockname()[1]}"

    async def _relay(self, name, reader, writer):
        self.used.add(name)
        self.certified |= bool(writer.get_extra_info("peercert"))
        if name == "proxy":
            port, tls = int(re.match(rb"CONNECT \S+:(\d+)", await reader.readuntil(b"\r\n\r\n"))[1]), None
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            port = int(self.cluster.box.plane.url.rpartition(":")[2])
            tls = ssl.create_default_context(cadata=self.authority.decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port, ssl=tls)
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    @staticmethod
    async def _copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.close()

    async def _issuer(self, request):
        if request.method == "GET":
            return web.json_response({"token_endpoint": f"{self.issuer}/token"})
        self.grants.append((dict(await request.post()), request.headers.get("Authorization")))
        return web.json_response({"access_token": "a", "id_token": self.tokens["bob"], "refresh_token": "1e3"})


class Laptop:
    def __init__(self, network, home):
        self.network, self.home, self.tokens = network, home, network.tokens
        self.env = {"HOME": str(home), "KUBERNETES_MASTER": network.nowhere}
        self.env |= {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        self.prefix, self.flags, self.typed, self.files = [], [], None, {}

    def write(self, name, data):
        self.files[name] = data if isinstance(data, bytes) else data.encode()
        self._restore()
        return str(self.home / name)

    def _restore(self):
        for name, data in self.files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_bytes(data)
            (self.home / name).chmod(0o700)

    def kubeconfig(self, path=".kube/config", server="dev", name="it", user="ann", cluster=(), context=(), **top):
        cluster = {
            "server": f"https://127.0.0.1:{self.network.ports[server]}",
            "certificate-authority-data": b64encode(self.network.authority).decode(),
            **dict(cluster),
        }
        document = {
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": self.tokens[user]} if isinstance(user, str) else user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, **dict(context)}}],
        }
        return self.write(path, yaml.safe_dump(document | {key.replace("_", "-"): v for key, v in top.items()}))

    def listing(self, *paths):
        self.env["KUBECONFIG"] = os.pathsep.join(paths)

    def plugin(self, version=V1BETA1, env=(), **fields):
        self.write(".kube/bin/plugin", PLUGIN)
        variables = [{"name": k, "value": v} for k, v in {"TOKEN": self.tokens["bob"], **dict(env)}.items()]
        return {"exec": {"apiVersion": version, "command": "bin/plugin", "args": [version], "env": variables, **fields}}

    def oidc(self, token, **settings):
        config = {"idp-issuer-url": self.network.issuer, "client-id": "cli", "id-token": token}
        config |= {key.replace("_", "-"): value for key, value in settings.items()}
        return {"auth-provider": {"name": "oidc", "config": config}}

    def in_a_pod(self):
        self.prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, "sh"]
        for name, data in (("token", self.tokens["bob"]), ("ca.crt", self.network.authority), ("namespace", "lab")):
            self.write(f"secrets/kubernetes.io/serviceaccount/{name}", data)
        self.env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(self.network.ports["pod"])}
        if not shutil.which("unshare") or self._run("true").returncode:
            pytest.skip("needs a mount namespace, in which to put a ServiceAccount's token")

    def far_server(self):
        """An address that leads to loopback, but that is not exempt from proxies as loopback is."""
        return {"server": f"https://0.0.0.0:{self.network.ports['dev']}", "tls-server-name": "localhost"}

    @property
    def proxy(self):
        return f"http://127.0.0.1:{self.network.ports['proxy']}"

    def _run(self, *command):
        with ExitStack() as stack:
            stdin = subprocess.DEVNULL
            if self.typed:
                keyboard, stdin = (stack.enter_context(os.fdopen(end, "r+b", 0)) for end in pty.openpty())
                keyboard.write(f"{self.typed}\n".encode())
            command = [*self.prefix, *command, *self.flags]
            return subprocess.run(command, env=self.env, stdin=stdin, capture_output=True, text=True, timeout=60)

    def _observe(self, *command):
        """What it printed, and all else that it did."""
        self._restore()
        network, log = self.network, self.home / "plugin.log"
        network.used, network.certified, network.grants = set(), False, []
        log.write_text("")
        done = self._run(*command)
        saved = {name: yaml.safe_load((self.home / name).read_bytes()) for name in [".kube/config"] if network.grants}
        effects = {
            "servers": set(network.used),
            "certificate": network.certified,
            "plugin": [json.loads(line) for line in log.read_text().splitlines()],
            "prompted": "Token, please" in done.stderr,
            "grants": network.grants,
            "saved": [config["users"] for config in saved.values()],
        }
        if not done.returncode:
            effects["user"] = json.JSONDecoder().raw_decode(done.stdout)[0]["status"]["userInfo"]
        return done, effects

    def compare(self):
        """Where both went; or, if both refused, what kuota said."""
        kubectl = self.network.cluster.box.binaries / "kubectl"
        theirs, expected = self._observe(kubectl, "auth", "whoami", "-o", "json")
        if not theirs.returncode:
            asked = self._run(kubectl, "create", "configmap", "probe", "--dry-run=server", "-v=6").stderr
            namespace = re.search(r"/namespaces/([\w-]+)/configmaps", asked)
        ours, effects = self._observe(sys.executable, "-c", AS_KUOTA)
        assert "Traceback" not in ours.stderr and not any(token in ours.stderr for token in self.tokens.values())
        assert bool(ours.returncode) == bool(theirs.returncode), ours.stderr + theirs.stderr
        if ours.returncode:
            assert not effects["servers"]
            return ours.stderr
        assert effects == expected
        assert ours.stdout.split()[-1] == namespace[1], asked
        self.effects = effects
        user = effects["user"]["username"].rpartition(":")[2]
        return Reached(effects["servers"], user, namespace[1], effects["certificate"])


@pytest.fixture(scope="module")
def network(shared_cluster):
    network = Network(shared_cluster)
    shared_cluster.wait(network.start())
    yield network
    shared_cluster.wait(network.stack.aclose())


@pytest.fixture
def laptop(network, tmp_path):
    return Laptop(network, tmp_path)


def test_the_first_file_chooses_the_context(laptop):
    dev, prod = laptop.kubeconfig("dev", "dev", "dev"), laptop.kubeconfig("prod", "prod", "prod", "bob")
    laptop.listing(dev, prod)
    assert laptop.compare() == Reached({"dev"}, "ann")
    laptop.flags = ["--context", "prod"]
    assert laptop.compare() == Reached({"prod"}, "bob")
    laptop.flags = ["--kubeconfig", prod]
    assert laptop.compare() == Reached({"prod"}, "bob")


def test_the_first_entry_of_a_name_wins_whole(laptop):
    first = laptop.kubeconfig("first", current_context="")
    second = laptop.kubeconfig("second", "prod", user={"token": "x", "as": "eve"}, context={"namespace": "other"})
    laptop.listing("", str(laptop.home / "missing"), laptop.write("empty", ""), first, second)
    assert laptop.compare() == Reached({"dev"}, "ann")


def test_paths_are_relative_to_the_file_that_has_them(laptop):
    laptop.write("a/ca.crt", "# Größe\n".encode() + laptop.network.authority)
    for name, data in {**laptop.network.client_files, "token": laptop.tokens["bob"]}.items():
        laptop.write(f"b/{name}", data)
    user = {
        "token": laptop.tokens["ann"],
        "tokenFile": "token",
        "client-certificate": "tls.crt",
        "client-key": "tls.key",
    }
    cluster = {"certificate-authority-data": None, "certificate-authority": "ca.crt"}
    laptop.listing(
        laptop.kubeconfig("a/config", cluster=cluster, context={"namespace": "team"}, users=None),
        laptop.kubeconfig("b/config", "prod", user=user),
    )
    assert laptop.compare() == Reached({"dev"}, "bob", "team", certificate=True)


def test_in_a_pod_the_service_account_is_the_last_resort(laptop):
    laptop.in_a_pod()
    assert laptop.compare() == Reached({"pod"}, "bob", "lab")
    laptop.flags = ["--context", "prod"]
    assert "no context 'prod'" in laptop.compare()
    laptop.flags = []
    laptop.kubeconfig(clusters=None, users=None, context={"namespace": "team"})
    assert laptop.compare() == Reached({"pod"}, "bob", "team")
    laptop.kubeconfig()
    assert laptop.compare() == Reached({"dev"}, "ann", "lab")
    laptop.env["POD_NAMESPACE"] = "named"
    laptop.kubeconfig(server="prod", name="prod", current_context="")
    laptop.flags = ["--context", "prod"]
    assert laptop.compare() == Reached({"prod"}, "ann", "named")


def test_impersonation(laptop):
    extra = {"example.com/team": ["a", "b"]}
    user = {"as": "eve", "as-uid": "7", "as-groups": ["dev", "ops"], "as-user-extra": extra}
    laptop.kubeconfig(user=user | {"token": laptop.tokens["admin"]})
    assert laptop.compare() == Reached({"dev"}, "eve")
    assert laptop.effects["user"]["extra"] == extra


@pytest.mark.parametrize(
    ("variable", "exempt", "proxied"),
    [("HTTPS_PROXY", "", True), ("https_proxy", "a.test, 0.0.0.0/8", False), ("HTTP_PROXY", "", False)],
)
def test_a_proxy_in_the_environment(laptop, variable, exempt, proxied):
    laptop.kubeconfig(cluster=laptop.far_server())
    laptop.env |= {variable: laptop.proxy, "NO_PROXY": exempt}
    assert laptop.compare().servers == ({"dev", "proxy"} if proxied else {"dev"})


def test_only_the_kubeconfigs_own_proxy_is_used_for_loopback(laptop):
    laptop.env |= {"HTTPS_PROXY": laptop.proxy}
    laptop.kubeconfig()
    assert laptop.compare().servers == {"dev"}
    laptop.kubeconfig(cluster={"proxy-url": laptop.proxy})
    assert laptop.compare().servers == {"dev", "proxy"}


def test_a_plugin_is_told_of_the_cluster_and_may_give_a_certificate(laptop):
    pem = {name: json.dumps(data.decode()) for name, data in laptop.network.client_files.items()}
    more = f'"clientCertificateData": {pem["tls.crt"]}, "clientKeyData": {pem["tls.key"]}, '
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "dev"}}
    user = laptop.plugin(V1, {"MORE": more}, interactiveMode="Never", provideClusterInfo=True)
    laptop.kubeconfig(user=user, cluster={"extensions": [extension], "tls-server-name": "localhost"})
    assert laptop.compare() == Reached({"dev"}, "bob", certificate=True)
    assert laptop.effects["plugin"][0]["spec"]["cluster"]["config"] == {"audience": "dev"}


def test_a_plugin_prompts_on_a_terminal(laptop):
    laptop.kubeconfig(user=laptop.plugin())
    assert laptop.compare().user == "bob"
    laptop.typed = laptop.tokens["ann"]
    assert laptop.compare().user == "ann" and laptop.effects["prompted"]


def test_a_token_goes_before_a_plugin(laptop):
    laptop.kubeconfig(user=laptop.plugin() | {"token": laptop.tokens["ann"]})
    assert laptop.compare().user == "ann" and not laptop.effects["plugin"]


EXPIRED = "e30." + urlsafe_b64encode(b'{"exp": 1, "name": "???>>>"}').decode().rstrip("=") + ".x"


def test_an_id_token_is_used_until_it_expires_and_then_refreshed_and_saved(laptop):
    laptop.kubeconfig(user=laptop.oidc(laptop.tokens["ann"]))
    assert laptop.compare().user == "ann"
    laptop.kubeconfig(user=laptop.oidc(EXPIRED, refresh_token="old", client_secret="a b&c"))
    assert laptop.compare().user == "bob"
    assert laptop.effects["saved"][0][0]["user"]["auth-provider"]["config"]["refresh-token"] == "1e3"


REFUSED = {
    "failed with exit code 3": lambda on: on.kubeconfig(user=on.plugin(env={"CODE": "3"})),
    "neither a token nor": lambda on: on.kubeconfig(user=on.plugin(env={"TOKEN": ""})),
    "did not print an ExecCredential": lambda on: on.kubeconfig(user=on.plugin(env={"MORE": "{"})),
    "did not answer in": lambda on: on.kubeconfig(user=on.plugin(args=[V1])),
    "is not installed. Ask IT": lambda on: on.kubeconfig(user=on.plugin(command="absent", installHint="Ask IT")),
    "needs a terminal": lambda on: on.kubeconfig(user=on.plugin(interactiveMode="Always")),
    "interactiveMode must be": lambda on: on.kubeconfig(user=on.plugin(V1)),
    "log in again": lambda on: on.kubeconfig(user=on.oidc(EXPIRED)),
    "dropped the auth-provider gcp": lambda on: on.kubeconfig(user={"auth-provider": {"name": "gcp"}}),
    "no credentials for the user 'nobody'": lambda on: on.kubeconfig(context={"user": "nobody"}),
    "need `as`": lambda on: on.kubeconfig(user={"token": on.tokens["admin"], "as-groups": ["x"]}),
    "insecure-skip-tls-verify": lambda on: on.kubeconfig(cluster={"insecure-skip-tls-verify": True}),
    "no context 'gone'": lambda on: on.kubeconfig(current_context="gone"),
    "no current-context": lambda on: on.kubeconfig(current_context=None),
    "names no cluster": lambda on: on.kubeconfig(context={"cluster": "gone"}),
    "two users have the name": lambda on: on.kubeconfig(users=[{"name": "it"}, {"name": "it"}]),
    "not valid YAML, at line": lambda on: on.listing(on.write("bad", f"a: [{on.tokens['ann']}"), on.kubeconfig()),
    "No such file": lambda on: on.flags.extend(["--kubeconfig", f"{on.kubeconfig()}{os.pathsep}{on.kubeconfig()}"]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_kubectl_refuses_reaches_no_cluster(laptop, cause):
    REFUSED[cause](laptop)
    assert cause in laptop.compare()


def test_a_running_command_renews_its_credentials_but_stays_on_its_cluster(laptop, monkeypatch):
    monkeypatch.setenv("HOME", str(laptop.home))
    expired = '"expirationTimestamp": "2020-01-01T00:00:00Z", '
    path = laptop.kubeconfig(user=laptop.plugin(env={"MORE": expired}, interactiveMode="Never"))

    async def work():
        async with runtime.connect(path, None) as client:
            laptop.kubeconfig(server="prod")
            laptop.write(".kube/bin/plugin", "#!/bin/sh\nexit 1")
            with pytest.raises(ApiError, match="failed with exit code 1"):  # which watches and reconcilers retry
                await own_username(client)
            laptop.write(".kube/bin/plugin", PLUGIN.replace("$TOKEN", laptop.tokens["admin"]))
            return await own_username(client)

    laptop.network.used = set()
    assert (asyncio.run(work()), laptop.network.used) == (ADMIN, {"dev"})
