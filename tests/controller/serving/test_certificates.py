"""Certificates are renewed, and new ones are served, without a restart."""

import asyncio
import ssl
import time
from base64 import b64decode, b64encode
from datetime import timedelta

import pytest

from kuota.api.config import Certificates, Configuration, Webhook
from kuota.api.errors import KuotaError
from kuota.controller.serving.tls import Tls
from kuota.kube import certificates
from tests.builders import job
from tests.harness import Refused, eventually
from tests.replicas import HOSTS, two_replicas


def served_at(cluster, host):
    return ssl.get_server_certificate((host, cluster.box.ports["webhook"])).encode()


def let_it_age(cluster, before):
    """Returns the certificate that is now stored."""
    secrets = cluster.call("GET", cluster.path("Secret", "kueue-system", version="v1"))["items"]
    (secret,) = (secret for secret in secrets if "tls.crt" in secret.get("data", {}))
    ending = certificates.issue(certificates.hosts_of(before), timedelta(days=29))
    bundle = b64decode(secret["data"]["ca.crt"])
    # The authority that callers trust stays first, as it is when a certificate really ages.
    data = {name: b64encode(pem).decode() for name, pem in (ending | {"ca.crt": bundle}).items()}
    cluster.call("PATCH", cluster.path("Secret", "kueue-system", secret["metadata"]["name"], "v1"), {"data": data})
    return ending["tls.crt"]


def test_a_certificate_near_its_end_is_replaced_on_both_replicas_while_webhooks_keep_working(cluster, space):
    space.queue(0)
    with two_replicas(cluster) as replicas:
        ending = let_it_age(cluster, before := served_at(cluster, HOSTS[0]))

        def webhooks_work_and_serve_anew():
            for host in HOSTS:
                replicas.route_to(host)  # so that the API server has to connect again
                time.sleep(0.1)
                try:
                    space.create(job("probe", gpus=1), dryRun="All")
                except Refused as error:
                    pytest.fail(f"the webhook failed during the rotation: {error}")
            return served_at(cluster, HOSTS[0]) == served_at(cluster, HOSTS[1]) != before

        eventually(webhooks_work_and_serve_anew, seconds=40)
        served = served_at(cluster, HOSTS[0])
        assert served != ending and certificates.hosts_of(served) == certificates.hosts_of(before)
        assert all(replicas.process(host).poll() is None for host in HOSTS)
    space.create(job("a", gpus=1))
    assert space.get("LocalQueue", "main", "kueue.x-k8s.io/v1beta1")
    path = f"/apis/visibility.kueue.x-k8s.io/v1beta2/clusterqueues/{space.own('main')}/pendingworkloads"
    eventually(lambda: cluster.call("GET", path)["items"])


def test_what_counts_as_sound():
    good, other = certificates.issue(["a"]), certificates.issue(["a"])
    assert certificates.is_sound(good)
    assert not certificates.is_sound(certificates.issue(["a"], timedelta(days=29)))
    for name in good:
        for broken in (other[name], good[name][:100], b""):
            assert not certificates.is_sound(good | {name: broken})


def test_a_folder_is_read_again_and_half_of_a_pair_is_not_used(cluster, tmp_path):
    config = Configuration(webhook=Webhook(cert_dir=str(tmp_path)), internal_cert_management=Certificates(enable=False))
    first, second = (certificates.issue(["127.0.0.1"]) for _ in range(2))

    async def scenario():
        async def load(files, *names):
            for name in names:
                (tmp_path / name).write_bytes(files[name])
            await tls.load()

        async def connect_trusting(files):
            trust = ssl.create_default_context(cadata=files["ca.crt"].decode())
            _, writer = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=trust)
            writer.close()

        tls = Tls(cluster.box.client, config)
        await load(first, "tls.crt", "tls.key")
        async with await asyncio.start_server(lambda _, w: w.close(), "127.0.0.1", ssl=tls.listener()) as server:
            with pytest.raises(KuotaError, match="not a matching pair"):
                await load(second, "tls.crt")
            await connect_trusting(first)
            await load(second, "tls.key")
            await connect_trusting(second)

    cluster.wait(scenario())
