"""The read-only mode, on a cluster that a real Kueue runs."""

import json

from kuota.api.topology import HOSTNAME
from kuota.sandbox.racks import RACK
from tests.builders import GPU, job, kueue
from tests.controller.explain.test_watching import running
from tests.harness import Cluster, Space, eventually
from tests.hosting import hosting, on_loopback
from tests.install import test_migration
from tests.install.test_migration import SLOW, WORKLOAD_CRD, HostedKueue, install_kueue

pytestmark = test_migration.pytestmark


def test_status_explain_its_advice_and_trace_hold_under_kueue():
    with Cluster(kuota=False) as cluster, hosting(theirs := HostedKueue(cluster)):
        install_kueue(cluster, theirs, on_loopback(integrations={"frameworks": ["batch/job"]}))
        eventually(lambda: cluster.create(kueue("ResourceFlavor", "probe")), seconds=SLOW)
        space = Space(cluster.furnish(), "team")
        space.queue(4)
        space.create(job("first", gpus=2))
        eventually(space.running, {"first"}, SLOW)
        space.create(job("big", pods=4, gpus=1))
        eventually(lambda: space.state("big")[0], "False", SLOW)

        answer = json.loads(cluster.kuota("explain", "job/big", "-n", "team", "-o", "json"))
        assert "held by job/first (2)" in answer["details"][0] and answer["advice"][0]["pods"] == 2
        assert "read-only" in answer["note"] and "default Configuration" not in answer["note"]
        assert "Admitted" in cluster.kuota("explain", "job/first", "-n", "team")
        with running(cluster, "status", "--watch") as lines:
            assert any("2/4" in line for line in lines)
            space.create(job("advised", pods=2, gpus=1))
            assert any("4/4" in line for line in lines)
        eventually(space.running, {"first", "advised"})

        # Kueue places one pod on each of the sandbox's four nodes.
        space.create(
            kueue("Topology", "racks", spec={"levels": [{"nodeLabel": RACK}, {"nodeLabel": HOSTNAME}]}),
            kueue("ResourceFlavor", "racked", spec={"nodeLabels": {f"{GPU}.present": "true"}, "topologyName": "racks"}),
        )
        space.queue(100, "racked", flavor="racked")
        space.create(job("spread", "racked", pods=4, gpus=5))
        eventually(lambda: len(space.pods("spread", "Running")), 4, SLOW)
        space.create(job("whole", "racked", gpus=8))
        eventually(lambda: space.state("whole")[0], "False", SLOW)
        assert "GPUs are free in flavor racked, but no node has 8" in cluster.kuota(
            "explain", "job/whole", "-n", "team"
        )
        (flavor,) = json.loads(cluster.kuota("status", "--nodes", "-o", "json"))["domains"]
        assert flavor["used"] >= 20 and flavor["stranded"] == 32 - flavor["used"] and len(flavor["children"]) == 2

        space.finish("first")
        eventually(lambda: space.state("first", "Finished")[0], "True", SLOW)
        ended = lambda: [line for line in cluster.kuota("trace").splitlines() if "measured" in line]
        (row,) = ended()
        assert row.startswith("team/job-first-") and ",team/main," in row
        versions = cluster.call("GET", f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{WORKLOAD_CRD}")
        newer = [version["name"] for version in versions["spec"]["versions"]].index("v1beta2")
        unserve = [{"op": "replace", "path": f"/spec/versions/{newer}/served", "value": False}]
        cluster.kubectl("patch", "crd", WORKLOAD_CRD, "--type=json", "-p", json.dumps(unserve))
        eventually(lambda: '"workloads"' not in cluster.kubectl("get", "--raw", "/apis/kueue.x-k8s.io/v1beta2"))
        assert ended() == [row]
