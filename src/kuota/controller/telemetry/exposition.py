"""Writes out the metrics a slice at a time. With a thousand queues that takes seconds, which the Lease cannot spare."""

from copy import copy

from prometheus_client import CollectorRegistry, Metric, generate_latest

from kuota.kube.workqueue import in_slices

_SAMPLES_AT_ONCE = 200
_HEADER_LINES = 2  # HELP and TYPE, which may stand only once for a family


class _Slice:
    def __init__(self, family: Metric, start: int) -> None:
        self._family = copy(family)
        self._family.samples = family.samples[start : start + _SAMPLES_AT_ONCE]

    def collect(self) -> list[Metric]:
        return [self._family]


async def exposition(registry: CollectorRegistry) -> bytes:
    starts = ((f, n) for f in registry.collect() for n in range(0, len(f.samples) or 1, _SAMPLES_AT_ONCE))
    parts = []
    async for family, start in in_slices(starts):
        text = generate_latest(_Slice(family, start))
        parts.append(text.split(b"\n", _HEADER_LINES)[-1] if start else text)
    return b"".join(parts)
