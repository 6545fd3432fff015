"""Two replicas of the controller, each on a loopback address of its own, behind a stand-in for their Service."""

import asyncio
import json
import signal
import socket
import sys
from contextlib import contextmanager, suppress
from functools import partial

from kuota.sandbox.control_plane import CONTROLLER
from kuota.sandbox.processes import Processes
from tests.harness import eventually
from tests.proxy import Proxy

LEASE = {"leaderElect": True, "leaseDuration": "4s", "renewDeadline": "3s", "retryPeriod": "400ms"}
HOSTS = ("127.0.0.2", "127.0.0.3")


class Replicas:
    def __init__(self, cluster, processes, kubeconfig, lease, env):
        self._processes = processes
        self._cluster, self._box = cluster, cluster.box
        self._kubeconfig, self._lease, self._env = kubeconfig, lease, env
        self._connections = {host: set() for host in HOSTS}
        self.preferred = HOSTS[0]  # where the Service sends new connections, while that one listens

    def process(self, host):
        return self._processes.running[host]

    def start(self, host):
        config, ports = json.loads(self._box.config_file.read_text()), self._box.ports
        config["leaderElection"], config["webhook"]["host"] = self._lease, host
        config["health"]["healthProbeBindAddress"] = f"{host}:{ports['health']}"
        config["metrics"]["bindAddress"] = f"{host}:{ports['metrics']}"
        path = self._processes.folder / f"{host}.json"
        path.write_text(json.dumps(config))
        command = [sys.executable, "-m", "kuota", "run", "--config", str(path)]
        self._processes.start(host, command, KUBECONFIG=str(self._kubeconfig), **self._env)

    def stop(self, host, how=signal.SIGKILL):
        return self._processes.stop(host, how)

    def restart_the_dead(self):
        """As a kubelet would."""
        for host in HOSTS:
            if self.process(host).poll() is not None:
                self.stop(host)
                self.start(host)

    def await_both(self):
        def listening(host):
            self.restart_the_dead()
            with socket.socket() as probe:
                return probe.connect_ex((host, self._box.ports["health"])) == 0

        eventually(lambda: all(map(listening, HOSTS)), seconds=60)

    def leader(self):
        lease = self._cluster.call("GET", self._cluster.path("Lease", "kueue-system", "c1f6bfd2.kueue.x-k8s.io"))
        address = lease["metadata"]["annotations"]["kuota.dev/leader-address"]
        return address.partition(":")[0] if lease["spec"].get("holderIdentity") else None

    @staticmethod
    def other(host):
        return HOSTS[1 - HOSTS.index(host)]

    def route_to(self, host):
        self.preferred = host

        async def hang_up():
            for writer in self._connections[self.other(host)]:
                writer.transport.abort()

        self._cluster.wait(hang_up())

    def log(self, host):
        return self._processes.log(host).read_text()

    async def relay(self, port, reader, writer):
        for host in (self.preferred, self.other(self.preferred)):
            with suppress(OSError):
                back_reader, back_writer = await asyncio.open_connection(host, port)
                self._connections[host].add(writer)
                await asyncio.gather(_pipe(reader, back_writer), _pipe(back_reader, writer))
                self._connections[host].discard(writer)
                break
        writer.close()


async def _pipe(reader, writer):
    with suppress(OSError, RuntimeError):
        while data := await reader.read(2**16):
            writer.write(data)
    writer.close()


@contextmanager
def two_replicas(cluster, lease=LEASE, env=None, **faults):
    """In place of the sandbox's one controller. They reach the API server through a Proxy with these faults."""
    box = cluster.box
    cluster.kill()
    proxy, kubeconfig = Proxy(box, **faults), box.processes.folder / "replicas.kubeconfig"
    direct = box.plane.kubeconfig(CONTROLLER).read_text()
    kubeconfig.write_text(direct.replace(box.plane.url, f"https://127.0.0.1:{proxy.port}"))
    cluster.wait(proxy.start())

    async def close(listeners):
        for listener in listeners:
            listener.close()
        await proxy.stop()

    try:
        with Processes() as processes:  # not the sandbox's own, none of which may end
            replicas = Replicas(cluster, processes, kubeconfig, lease, env or {})
            replicas.proxy = proxy
            service = [
                cluster.wait(asyncio.start_server(partial(replicas.relay, port), "127.0.0.1", port))
                for port in (box.ports["webhook"], box.ports["visibility"])
            ]
            try:
                for host in HOSTS:
                    replicas.start(host)
                replicas.await_both()
                yield replicas
            finally:
                print(logs := "\n".join(map(replicas.log, HOSTS)))
                cluster.wait(close(service))
    finally:
        cluster.kubectl("delete", "leases", "--all", "-n", "kueue-system")
        cluster.revive()
    assert "Traceback" not in logs
