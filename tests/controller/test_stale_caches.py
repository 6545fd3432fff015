"""kuota must not schedule on a view of the cluster that is partial, or that has stopped moving."""

import json
from contextlib import suppress

import pytest

from kuota.api.errors import KuotaError
from kuota.api.meta import Packed
from kuota.api.resources import CONFIG_MAPS
from kuota.kube.client import Client
from kuota.kube.informer import Informer
from tests.harness import eventually
from tests.proxy import Proxy

LISTS = {
    "workloads": lambda query: "resourceVersion" not in query,  # The first list may lag, and this one catches up.
    "configmaps": lambda query: "labelSelector" in query,  # the usage records
}


@pytest.mark.parametrize("plural", LISTS)
def test_scheduling_does_not_begin_when_a_list_is_forbidden(cluster, plural):
    with cluster.behind_proxy() as proxy:
        cluster.kill()
        before = len(cluster.log())
        proxy.forbids = lambda request: request.path.endswith(f"/{plural}") and LISTS[plural](request.query)
        with suppress(KuotaError):  # It may have ended before it is seen to listen.
            cluster.revive()
        eventually(lambda: cluster.box.processes.running["kuota"].poll(), 1)
        log = cluster.log()[before:]
    assert "cannot start scheduling: forbidden by the test" in log.splitlines()[-1]
    assert json.dumps("scheduling") not in log


def test_a_watch_that_falls_silent_is_replaced_within_45_seconds(cluster, space):
    proxy, patience = Proxy(cluster.box, watch_delay=3600), []
    cluster.wait(proxy.start())

    async def through_proxy():
        return (await cluster.box.plane.credentials())._replace(server=f"https://127.0.0.1:{proxy.port}")

    class Hurried(Client):
        """Its first watch hears nothing, and its patience runs out in fast motion."""

        def lines(self, path, params, accept, idle):
            patience.append((int(params["timeoutSeconds"]), idle))
            if len(patience) == 1:
                return super().lines(path, params, accept, idle / 100)
            return cluster.box.client.lines(path, params, accept, idle)

    informer = Informer(client := Hurried(through_proxy), CONFIG_MAPS, Packed)

    async def follow():
        async with client:
            await informer.run()

    following = cluster.spawn(follow())
    try:
        eventually(informer.synced.is_set)
        space.create(CONFIG_MAPS.new("news"))
        eventually(lambda: informer.get(space.name, "news"))
    finally:
        following.cancel()
        cluster.wait(proxy.stop())
    healthy_silence, tolerated = patience[0]
    assert healthy_silence < tolerated <= 45
