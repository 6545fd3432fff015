"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler."""

import secrets
import ssl
from pathlib import Path

from msgspec import json

from kuota.kube import certificates
from kuota.kube.client import ApiError, Client
from kuota.kube.credentials import Credentials
from kuota.sandbox.processes import Processes, free_port

ADMIN, CONTROLLER = "admin", "kuota-controller"
# No node lifecycle controller, since the simulated nodes send no heartbeats.
_CONTROLLERS = (
    "job,cronjob,deployment,replicaset,statefulset,garbagecollector,namespace,podgc,"
    "resourcequota,serviceaccount,disruption,ttl-after-finished,clusterrole-aggregation"
)
# There is no storage here, and real manifests mount some.
_VOLUME_PLUGINS = ("VolumeBinding", "VolumeRestrictions", "VolumeZone", "NodeVolumeLimits")


class ControlPlane:
    def __init__(self, processes: Processes, binaries: Path) -> None:
        self._processes, self._binaries = processes, binaries
        self._folder = folder = processes.folder
        self._port = free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        self.authority = folder / "ca.crt"
        self.tokens: dict[str, str] = {}
        for name, pem in certificates.issue(["127.0.0.1", "localhost"]).items():
            (folder / name).write_bytes(pem)
        for name, pem in certificates.issue(["front-proxy"], client=True).items():
            (folder / f"front-proxy-{name}").write_bytes(pem)
        self.set_token(ADMIN, secrets.token_hex(32))
        (folder / "tokens.csv").write_text(f"{self.tokens[ADMIN]},{ADMIN},{ADMIN},system:masters\n")

    def set_token(self, user: str, token: str) -> None:
        self.tokens[user] = token
        self.kubeconfig(user).touch(0o600)
        self.kubeconfig(user).write_bytes(self._kubeconfig_for(token))

    def kubeconfig(self, user: str = ADMIN) -> Path:
        return self._folder / f"{user}.kubeconfig"

    async def credentials(self, user: str = ADMIN) -> Credentials:
        return Credentials(self.url, ssl.create_default_context(cafile=self.authority), f"Bearer {self.tokens[user]}")

    def start_etcd(self) -> None:
        # Sockets in the private folder: on a port, etcd would show every Secret to every local user.
        client, peer = "unix://etcd-client:0", "unix://etcd-peer:0"
        self._start(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            "--unsafe-no-fsync",
        )

    async def start_api_server(self, client: Client) -> None:
        self._start(
            "kube-apiserver",
            "--etcd-servers=unix://etcd-client:0",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self._port}",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--token-auth-file=tokens.csv",
            "--anonymous-auth=false",
            "--proxy-client-cert-file=front-proxy-tls.crt",
            "--proxy-client-key-file=front-proxy-tls.key",
            "--requestheader-client-ca-file=front-proxy-ca.crt",
            "--requestheader-allowed-names=kuota",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=tls.crt",
            "--service-account-signing-key-file=tls.key",
            "--service-cluster-ip-range=127.9.0.0/24",  # so that webhooks behind Services are dialled on loopback
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",  # as on OpenShift
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--feature-gates=WatchList=false",  # It needs a newer etcd than conda-forge has.
        )

        async def ready() -> bool:
            try:
                return bool(await client.request("GET", "/readyz"))
            except ApiError:
                return False

        await self._processes.await_ready("kube-apiserver", ready)

    def start_controllers(self) -> None:
        """Start these after the CRDs exist: the garbage collector looks for new kinds only every 30 s."""
        kubeconfig = str(self.kubeconfig())
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={kubeconfig}",
            f"--controllers={_CONTROLLERS}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        )
        scheduler = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": kubeconfig, "qps": 500, "burst": 1000},
            "leaderElection": {"leaderElect": False},
            "profiles": [{"plugins": {"multiPoint": {"disabled": [{"name": name} for name in _VOLUME_PLUGINS]}}}],
        }
        (self._folder / "scheduler.json").write_bytes(json.encode(scheduler))
        self._start("kube-scheduler", "--config=scheduler.json", "--secure-port=0")

    def _start(self, program: str, *flags: str) -> None:
        self._processes.start(program, [str(self._binaries / program), *flags])

    def _kubeconfig_for(self, token: str) -> bytes:
        name = "kuota-sandbox"
        cluster = {"server": self.url, "certificate-authority-data": self.authority.read_bytes()}
        return json.encode(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": name,
                "clusters": [{"name": name, "cluster": cluster}],
                "users": [{"name": name, "user": {"token": token}}],
                "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            }
        )
