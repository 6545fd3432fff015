"""What kuota takes over from Kueue's Configuration."""

import pytest

from kuota.api.config_file import parse_configuration
from kuota.install.migration.kueue import Kueue


@pytest.mark.parametrize(
    ("tag", "version", "settings", "timeout"),
    [
        ("v0.14.2", "v1beta1", {}, None),
        ("v0.18.1", "v1beta2", {}, None),
        ("v0.18.1", "v1beta2", {"waitForPodsReady": {"timeout": "1m"}}, 60),
        ("v0.19.0", "v1beta2", {}, 1800),
    ],
)
def test_jobs_are_evicted_for_slow_pods_only_if_that_kueue_would(tag, version, settings, timeout):
    pod = {"containers": [{"image": f"example.com:5000/kueue:{tag}"}]}
    deployment = {"metadata": {"namespace": "kueue-system"}, "spec": {"template": {"spec": pod}}}
    settings = {"apiVersion": f"config.kueue.x-k8s.io/{version}", "kind": "Configuration", **settings}
    config = parse_configuration(Kueue(deployment, [], [], settings).settings_for_kuota())
    assert getattr(config.wait_for_pods_ready, "timeout", None) == timeout
