"""The record of where a pod set's pods go, in v1beta2's compact form and v1beta1's plain one."""

from collections.abc import Iterator, Sequence
from os.path import commonprefix
from typing import Self

from msgspec import convert

from kuota.api.documents import Json, to_json
from kuota.api.meta import Model

Domain = tuple[tuple[str, ...], int]  # a value for each level, and how many pods go there
_MOST_IN_A_SLICE = 100_000  # Kueue's CRD takes no more.


class IndividualValues(Model):
    """A value for each domain: the prefix, its root and the suffix."""

    prefix: str = ""
    """What all begin with."""
    suffix: str = ""
    """What all end with."""
    roots: list[str] = []
    """The rest of each."""


class LevelValues(Model):
    """The domains' values at one level."""

    universal: str | None = None
    """The value, if they share one."""
    individual: IndividualValues | None = None

    @classmethod
    def of(cls, values: Sequence[str]) -> Self:
        if len(set(values)) == 1:
            return cls(universal=values[0])
        prefix = commonprefix(values)  # noqa: RUF071, RUF100
        rests = [value.removeprefix(prefix) for value in values]
        suffix = commonprefix([rest[::-1] for rest in rests])[::-1]  # noqa: RUF071, RUF100
        return cls(individual=IndividualValues(prefix, suffix, [rest.removesuffix(suffix) for rest in rests]))

    def spelt_out(self, count: int) -> list[str]:
        if (each := self.individual) is None:
            return [self.universal or ""] * count
        return [each.prefix + root + each.suffix for root in each.roots]


class PodCounts(Model):
    """How many pods go to each domain."""

    universal: int | None = None
    """The number, if it is the same for all."""
    individual: list[int] = []
    """The number for each."""


class AssignmentSlice(Model):
    """A run of domains."""

    domain_count: int = 0
    """How many there are."""
    values_per_level: list[LevelValues] = []
    """Their label values, with one item for each level."""
    pod_counts: PodCounts | None = None

    @classmethod
    def of(cls, domains: Sequence[Domain]) -> Self:
        paths, counts = zip(*domains, strict=True)
        alike = len(set(counts)) == 1
        return cls(
            len(domains),
            [LevelValues.of(values) for values in zip(*paths, strict=True)],
            PodCounts(universal=counts[0]) if alike else PodCounts(individual=list(counts)),
        )

    def domains(self) -> Iterator[Domain]:
        count, pods = min(self.domain_count, _MOST_IN_A_SLICE), self.pod_counts or PodCounts()
        paths = zip(*(level.spelt_out(count) for level in self.values_per_level), strict=False)
        return zip(paths, pods.individual or [pods.universal or 0] * count, strict=False)


class TopologyAssignment(Model):
    """The domains that the pods go to, in the order of their ranks."""

    levels: list[str] = []
    """The node labels that name a domain: the hostname if that is the Topology's lowest level, or else all."""
    slices: list[AssignmentSlice] = []
    """The domains."""

    @classmethod
    def of(cls, levels: Sequence[str], domains: Sequence[Domain]) -> Self:
        starts = range(0, len(domains), _MOST_IN_A_SLICE)
        return cls(list(levels), [AssignmentSlice.of(domains[at : at + _MOST_IN_A_SLICE]) for at in starts])

    def domains(self) -> tuple[Domain, ...]:
        return tuple(domain for run in self.slices for domain in run.domains())


class PlainDomain(Model):
    """The pods in one domain."""

    values: list[str] = []
    """Its label values, with one for each level."""
    count: int = 0
    """How many pods go there."""


class PlainAssignment(Model):
    """The domains that the pods go to, in the order of their ranks."""

    levels: list[str] = []
    """The node labels that name a domain: the hostname if that is the Topology's lowest level, or else all."""
    domains: list[PlainDomain] = []
    """The domains."""


def to_compact(written: Json) -> Json:
    plain = convert(written, PlainAssignment)
    # A conversion must not fail, so a domain gets as many values as there are levels.
    padding, width = [""] * len(plain.levels), len(plain.levels)
    domains = [((*domain.values, *padding)[:width], domain.count) for domain in plain.domains]
    return to_json(TopologyAssignment.of(plain.levels, domains))


def to_plain(stored: Json) -> Json:
    compact = convert(stored, TopologyAssignment)
    return {"levels": compact.levels, "domains": [{"values": [*path], "count": n} for path, n in compact.domains()]}
