import pytest

from kuota.api.config_file import read_settings
from kuota.api.errors import InvalidError
from kuota.jobs.registry import frameworks_of


def read(body, version="v1beta2"):
    text = f"apiVersion: config.kueue.x-k8s.io/{version}\nkind: Configuration\n{body}"
    config = read_settings([(text.encode(), "config.yaml")]).config
    frameworks_of(config)
    return config


def test_waiting_for_pods_is_on_unless_it_is_turned_off():
    default = read("waitForPodsReady:").wait_for_pods_ready
    assert (default.timeout, default.block_admission) == (1800, False)
    assert read("featureGates: {DisableWaitForPodsReady: true}").wait_for_pods_ready is None


def test_v1beta1_needs_enable_and_has_other_defaults():
    on = read("waitForPodsReady: {enable: true}\nfairSharing: {enable: true}", "v1beta1")
    assert (on.wait_for_pods_ready.timeout, on.wait_for_pods_ready.block_admission) == (300, True)
    assert on.fair_sharing is not None
    off = read("waitForPodsReady: {timeout: 1s}\nfairSharing: {enable: false}", "v1beta1")
    assert (off.wait_for_pods_ready, off.fair_sharing) == (None, None)
    assert read("fairSharing: {enable: true, preemptionStrategies: []}", "v1beta1").fair_sharing == on.fair_sharing


@pytest.mark.parametrize("body", ["", "waitForPodsReady:", "waitForPodsReady: {enable: false}"])
def test_v1beta1_does_not_wait_for_pods_unless_it_says_so(body):
    assert read(body, "v1beta1").wait_for_pods_ready is None


@pytest.mark.parametrize("section", ["waitForPodsReady", "fairSharing"])
def test_a_quoted_false_does_not_enable(section):
    with pytest.raises(InvalidError, match=f"{section}.enable: must be true or false"):
        read(f'{section}: {{enable: "false"}}', "v1beta1")


def test_gates_that_describe_kuota_are_accepted():
    assert len(read("featureGates: {PartialAdmission: true, TASBalancedPlacement: true}").feature_gates) == 2
    assert read("featureGates: {TopologyAwareScheduling: false, TASFailedNodeReplacement: false}").feature_gates


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("resources: {excludeResourcePrefix: [a]}", "unknown field `excludeResourcePrefix` - at `resources`"),
        ("waitForPodsReady: {timeout: 5}", "such as 90s.*waitForPodsReady.timeout"),
        ("featureGates: {ConcurrentAdmission: true}", "featureGates.ConcurrentAdmission: .* always off"),
        ("featureGates: {TASFailedNodeReplacement: false}", "featureGates.TASFailedNodeReplacement: .* always on"),
        ("featureGates: {PartialAdmission: false}", "featureGates.PartialAdmission: .* always on"),
        ("featureGates: {Nonsense: true}", "no such gate"),
        ("resources: {deviceClassMappings: [{name: a}]}", "resources.deviceClassMappings: kuota does not implement"),
        ("resources: {excludeResourcePrefixes: [a], transformations: [{input: ab}]}", r"transformations\[0\].input"),
        ("fairSharing: {preemptionStrategies: []}", "fairSharing.preemptionStrategies"),
        ("manageJobsWithoutQueueName: true\nmanagedJobsNamespaceSelector: {}", "must leave out kube-system"),
        ("health: {healthProbeBindAddress: here}", "health.healthProbeBindAddress"),
        ("integrations: {frameworks: [kubeflow.org/pytorch]}", "did you mean kubeflow.org/pytorchjob"),
        ("integrations: {externalFrameworks: [Foo]}", "Kind.version.group"),
        ("---\na: 1", "expected one Configuration"),
    ],
)
def test_mistakes_are_named(body, problem):
    with pytest.raises(InvalidError, match=problem):
        read(body)
