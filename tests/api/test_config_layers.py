"""Several --config files, OpenShift's Kueue resource, and the files that are generated from the defaults."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuota.api.config import WaitForPodsReady
from kuota.api.config_file import read_settings
from kuota.api.errors import InvalidError
from kuota.api.manifests import read_yaml
from kuota.api.rendering import render_manifests
from kuota.files import load_configuration
from kuota.install.bundle import generated_files
from kuota.jobs.registry import frameworks_of
from tests.builders import SHARED, needs_shared

DEPLOY = Path(__file__).parents[2] / "deploy"
QUICK = settings(max_examples=150, derandomize=True, deadline=None)


def configuration(version="v1beta2", **fields):
    return {"apiVersion": f"config.kueue.x-k8s.io/{version}", "kind": "Configuration", **fields}


def openshift(**config):
    config = {"integrations": {"frameworks": ["BatchJob", "JaxJob"]}, **config}
    return {"apiVersion": "kueue.openshift.io/v1", "kind": "Kueue", "spec": {"config": config}}


def read(*documents):
    return read_settings([(json.dumps(document).encode(), f"file{n}") for n, document in enumerate(documents)])


def test_deploy_is_up_to_date():
    for name, text in generated_files().items():
        assert (DEPLOY / name).read_text() == text, "run: python -m kuota.install.bundle deploy"


def test_on_openshift_every_labelled_kind_is_queued_or_refused_as_elsewhere():
    files = sorted((DEPLOY / "openshift").glob("[0-9]*.yaml"))
    shipped, default = (frameworks_of(load_configuration(paths), with_plugins=False) for paths in (files, []))
    assert (shipped.enabled, shipped.refused) == (default.enabled, default.refused)


def test_later_files_go_over_earlier_ones():
    config, document = read(
        openshift(preemption={"preemptionPolicy": "FairSharing"}),
        configuration(resources={"excludeResourcePrefixes": ["rdma/"]}, integrations={"labelKeysToCopy": ["team"]}),
        configuration("v1beta1", fairSharing={"enable": False}, waitForPodsReady={"enable": True}),
    )
    assert config.integrations.frameworks == ["batch/job", "kubeflow.org/jaxjob"]
    assert config.integrations.label_keys_to_copy == ["team"] and config.resources.excludes("rdma/a")
    assert config.fair_sharing is None and config.wait_for_pods_ready.timeout == 300
    assert read(document).config == config


OFF = configuration("v1beta1", waitForPodsReady={"enable": False})
ON = configuration(waitForPodsReady={"timeout": "1m"})


@pytest.mark.parametrize(
    ("documents", "timeout"),
    [
        ([configuration(), OFF], None),
        ([configuration(), configuration("v1beta1")], None),
        ([ON, OFF, configuration()], None),
        ([OFF, ON], 60),
        ([ON, configuration("v1beta1")], 60),
        ([openshift(), configuration("v1beta1")], 1800),
    ],
)
def test_the_last_word_on_waiting_for_pods_holds_and_reaches_the_controller(documents, timeout):
    config, installed = read(*documents)
    assert getattr(config.wait_for_pods_ready, "timeout", None) == timeout
    assert read(installed).config == config


def test_a_zero_means_what_it_does_to_openshifts_operator():
    requeuing = {"retryLimit": 0, "backoffBaseSeconds": 0, "backoffMaxSeconds": 0}
    gangs = {"timeoutSeconds": 0, "recoveryTimeoutSeconds": 0, "requeuingStrategy": requeuing}
    config, _ = read(
        openshift(
            gangScheduling={"policy": "ByWorkload", "byWorkload": gangs},
            admissionFairSharing={"configuration": "Custom", "custom": {"usageSamplingIntervalSeconds": 0}},
        )
    )
    assert config.wait_for_pods_ready == WaitForPodsReady(recovery_timeout=0)
    assert config.admission_fair_sharing.usage_sampling_interval == 300


def test_openshifts_settings():
    requeuing = {"retryLimit": 3, "timeReference": "Creation"}
    gangs = {"admission": "Sequential", "timeoutSeconds": 90, "requeuingStrategy": requeuing}
    usage = {"usageHalfLifeTimeSeconds": 60, "resourceWeights": [{"name": "cpu", "weight": "0.5"}]}
    config, _ = read(
        openshift(
            workloadManagement={"labelPolicy": "None"},
            gangScheduling={"policy": "ByWorkload", "byWorkload": gangs},
            preemption={"preemptionPolicy": "FairSharing"},
            admissionFairSharing={"configuration": "Custom", "custom": usage},
        )
    )
    waiting = config.wait_for_pods_ready
    assert (waiting.timeout, waiting.recovery_timeout, waiting.block_admission) == (90, 90, True)
    assert (waiting.requeuing_strategy.backoff_limit_count, waiting.requeuing_strategy.timestamp) == (3, "Creation")
    assert config.admission_fair_sharing.resource_weights == {"cpu": 0.5}
    assert config.manage_jobs_without_queue_name and config.fair_sharing
    assert config.managed_namespaces.matches({"kueue.openshift.io/managed": "true"})
    assert not config.managed_namespaces.matches({})


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (openshift(gangScheduling={"polcy": "None"}), "file1: .*`polcy`.*spec.config.gangScheduling"),
        (openshift(integrations={"frameworks": ["batchjob"]}), "file1: spec.config.integrations.frameworks"),
        (openshift(resources={"deviceClassMappings": [{"name": "gpu"}]}), "file1: resources.deviceClassMappings"),
        (configuration(resources={"excludePrefixes": []}), "file1: .*`excludePrefixes`"),
        (configuration(resources="none"), "file1: .*resources"),
    ],
)
def test_a_mistake_names_its_file_and_key(second, expected):
    with pytest.raises(InvalidError, match=expected):
        read(configuration(), second, configuration())


@needs_shared
def test_a_real_kueue_resource():
    config = load_configuration([SHARED / "samples/rhoai/kueue-instance/kueue.yaml"])
    assert "trainer.kubeflow.org/trainjob" in config.integrations.frameworks


WORDS = st.sampled_from(["policy", "byWorkload", "ByWorkload", "custom", "Custom", "configuration", "frameworks"])
VALUES = st.recursive(
    st.none() | st.integers() | WORDS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner)
)


@QUICK
@given(st.sampled_from(["integrations", "gangScheduling", "admissionFairSharing", "resources", "tls"]), VALUES)
def test_any_section_is_read_or_refused(section, value):
    for documents in ([openshift(**{section: value})], [openshift(), configuration(**{section: value})]):
        with suppress(InvalidError):
            read(*documents)


@QUICK
@given(st.text("yYnN0189e.+-_:x~ \n#", max_size=5))
def test_rendered_text_reads_back_as_text(text):
    assert read_yaml(render_manifests([{"key": text}]).encode(), "rendered") == [{"key": text}]
