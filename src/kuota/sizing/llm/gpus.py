"""What is known about a flavor's GPUs."""

import re
from typing import NamedTuple

from kuota.sizing import FlavorInfo, InvalidError, parse_quantity
from kuota.sizing.llm.estimates import GIB
from kuota.sizing.llm.training import number

MEMORY_ANNOTATION = "kuota.dev/gpu-memory"
SPEED_ANNOTATION = "kuota.dev/gpu-tflops"
MEMORY_LABEL = "nvidia.com/gpu.memory"
PRODUCT_LABEL = "nvidia.com/gpu.product"

_UTILIZATION = 0.35  # of the data sheet's speed, in a typical fine-tuning run
_LARGEST_STATED_GB = 300  # A larger size in a name is that of the host's memory.


class Gpu(NamedTuple):
    memory: float | None = None  # bytes
    tflops: float | None = None  # sustained


# The GiB that a program can use, and the dense 16-bit TFLOPS of the data sheet.
_DATA_SHEETS = {
    "T4": (15, 65),
    "V100-16GB": (16, 125),
    "A10G": (22, 70),
    "A10": (22, 125),
    "L4": (22, 121),
    "V100-32GB": (32, 125),
    "A100-40GB": (40, 312),
    "A40": (45, 150),
    "L40": (45, 181),
    "L40S": (45, 362),
    "A100-80GB": (80, 312),
    "H100-PCIe": (79.6, 756),
    "H100": (79.6, 989),
    "H100-NVL": (93, 835),
    "GH200": (94.5, 989),
    "GH200-144G": (140, 989),
    "H200": (140, 989),
    "B200": (179, 2250),
    "MI300X": (192, 1307),
}
TYPES = {name: Gpu(gib * GIB, peak * _UTILIZATION) for name, (gib, peak) in _DATA_SHEETS.items()}
COMMON_TYPES = ("L4", "A100-40GB", "L40S", "A100-80GB", "H100", "H200", "B200")


def of_product(product: str) -> Gpu:
    """From a name such as NVIDIA-A100-SXM4-80GB."""
    product = product.upper()
    words = set(re.split("[-_ .]", product))
    if "SHARED" in words:  # Time-sliced: other pods use its memory too.
        return Gpu()
    if profile := re.search("[- ]([0-9]{1,3})(?:[QCBA]|CME)$", product):  # A vGPU, such as NVIDIA-A10-4Q.
        return Gpu(int(profile[1]) * 10**9 or None)
    stated = [int(size) for size in re.findall(r"(?<![0-9])([0-9]{1,4})GB", product)]
    matches = [name for name in TYPES if words.issuperset(name.upper().split("-"))]
    if matches and "MIG" not in words:
        name = max(matches, key=len)
        # A variant may have less memory than the data sheet's.
        return TYPES[name]._replace(memory=min([_DATA_SHEETS[name][0], *stated]) * GIB)
    if not stated or stated[-1] > _LARGEST_STATED_GB:
        return Gpu()
    return Gpu(stated[-1] * 10**9)  # A MIG slice has somewhat less than its name says in GiB.


def read_memory(text: str) -> float:
    if not GIB <= (memory := parse_quantity(text.strip())) <= 2**50:
        raise InvalidError(f"{text!r} is not the memory of a GPU, such as 80Gi")
    return float(memory)


def read_speed(text: str) -> float:
    return float(number(text.strip()))


def of_flavor(flavor: FlavorInfo, resource: str) -> Gpu:
    """Raises InvalidError if its admin wrote something that cannot be read."""
    labels = flavor.node_labels
    if resource.startswith("nvidia.com/mig-"):  # The labels describe the whole card.
        gpu = of_product(resource.partition("/")[2])
    else:
        gpu = of_product(product := labels.get(PRODUCT_LABEL, ""))
        if re.fullmatch("[1-9][0-9]{3,8}", mebibytes := labels.get(MEMORY_LABEL, "")) and "SHARED" not in product:
            gpu = gpu._replace(memory=int(mebibytes) * 2**20)
    for key, field, read in ((MEMORY_ANNOTATION, "memory", read_memory), (SPEED_ANNOTATION, "tflops", read_speed)):
        if key in flavor.annotations:
            try:
                gpu = gpu._replace(**{field: read(flavor.annotations[key])})
            except InvalidError as error:
                raise InvalidError(f"its annotation {key} is wrong: {error}") from None
    return gpu
