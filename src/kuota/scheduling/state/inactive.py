"""Why a ClusterQueue admits nothing: it is invalid, or something that it names is missing or broken."""

from collections.abc import Container, Iterable, Mapping

from kuota.api.checks import MULTIKUEUE_CONTROLLER, PROVISIONING_CONTROLLER, AdmissionCheck
from kuota.api.queues import ClusterQueueSpec, CohortSpec
from kuota.scheduling.capacity.flavors import Flavor
from kuota.scheduling.reasons import Inactive, InactiveCode

MAX_TREE_DEPTH = 64


def invalid(problems: Iterable[str], prefix: str = "") -> Inactive | None:
    """Objects that were stored before kuota came never passed its webhook."""
    return Inactive(InactiveCode.INVALID, prefix + text) if (text := "; ".join(problems)) else None


def in_ancestry(cohort: str, specs: Mapping[str, CohortSpec], errors: Mapping[str, Inactive]) -> Inactive | None:
    path: list[str] = []
    name: str | None = cohort
    while name:
        if name in path:
            return Inactive(InactiveCode.COHORT_CYCLE, "its cohorts form a cycle: " + " -> ".join([*path, name]))
        if len(path) == MAX_TREE_DEPTH:
            return Inactive(InactiveCode.INVALID, f"its cohorts nest more than {MAX_TREE_DEPTH} deep")
        if name in errors:
            return errors[name]
        path.append(name)
        name = specs[name].parent_name if name in specs else None
    return None


def in_flavors(spec: ClusterQueueSpec, flavors: Mapping[str, Flavor], topologies: Container[str]) -> Inactive | None:
    if missing := [name for name in spec.flavor_names if name not in flavors]:
        return Inactive(InactiveCode.FLAVOR_NOT_FOUND, f"ResourceFlavor {', '.join(missing)} does not exist")
    for name in spec.flavor_names:
        if (topology := flavors[name].spec.topology_name) and topology not in topologies:
            return Inactive(InactiveCode.TOPOLOGY_NOT_FOUND, f"Topology {topology} of flavor {name} does not exist")
    return None


def in_checks(spec: ClusterQueueSpec, checks: Mapping[str, AdmissionCheck]) -> Inactive | None:
    named = [rule.name for rule in spec.checks]
    if missing := [name for name in named if name not in checks]:
        return Inactive(InactiveCode.ADMISSION_CHECK_NOT_FOUND, f"AdmissionCheck {', '.join(missing)} does not exist")
    controllers = [checks[name].spec.controller_name for name in named]
    if MULTIKUEUE_CONTROLLER in controllers:
        if controllers.count(MULTIKUEUE_CONTROLLER) > 1:
            return Inactive(InactiveCode.MULTIPLE_MULTIKUEUE_ADMISSION_CHECKS, "it has more than one MultiKueue check")
        if spec.checks[controllers.index(MULTIKUEUE_CONTROLLER)].on_flavors:
            return Inactive(
                InactiveCode.MULTIKUEUE_ADMISSION_CHECK_APPLIED_PER_FLAVOR, "a MultiKueue check cannot have onFlavors"
            )
        if PROVISIONING_CONTROLLER in controllers:
            return Inactive(
                InactiveCode.MULTIKUEUE_WITH_PROVISIONING_REQUEST, "a provisioning check belongs on the workers"
            )
    if idle := [name for name in named if not checks[name].active]:
        return Inactive(InactiveCode.ADMISSION_CHECK_INACTIVE, f"AdmissionCheck {', '.join(idle)} is not active")
    return None
