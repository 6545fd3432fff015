import pytest
from msgspec import convert

from kuota.api.pods import PodSize, pod_requests
from tests.builders import GPU, container


@pytest.mark.parametrize(
    ("whole_pod", "charged"),
    [
        ({"requests": {GPU: 0}}, {GPU: 8, "cpu": 2}),
        ({"limits": {"example.com/fpga": 1}}, {GPU: 8, "cpu": 2}),
        ({"requests": {"cpu": 0}}, {GPU: 8, "cpu": 2}),
        ({"requests": {"cpu": 4, "hugepages-2Mi": 16}}, {GPU: 8, "cpu": 4, "hugepages-2Mi": 16}),
    ],
)
def test_pod_level_resources_raise_only_cpu_memory_and_huge_pages(whole_pod, charged):
    spec = {"containers": [container(gpus=8, cpu=2)], "resources": whole_pod}
    assert pod_requests(convert(spec, PodSize)) == charged
