"""Whether kube-scheduler would let a pod onto a node, resources aside."""

from collections.abc import Iterable

from kuota.api.pods import NodeTerm
from kuota.api.queues import FlavorSpec
from kuota.scheduling.model.nodes import NodeInfo
from kuota.scheduling.model.shapes import NodeRules


def suits(node: NodeInfo | None, rules: NodeRules) -> bool:
    if node is None or not node.schedulable:
        return False
    for taint in node.taints:
        if taint.effect != "PreferNoSchedule" and not any(each.tolerates(taint) for each in rules.tolerations):
            return False
    for key, value in rules.selector:
        if node.labels.get(key) != value:
            return False
    for terms in (rules.terms, *rules.volumes):
        if terms and not any(_matches(node, term) for term in terms):
            return False
    return not rules.granted or all(_matches(node, term) for term in rules.granted)


def once_admitted(rules: NodeRules, flavors: Iterable[FlavorSpec]) -> NodeRules:
    """With what its flavors add to a pod."""
    selector, tolerations = rules.selector, rules.tolerations
    for flavor in flavors:
        selector, tolerations = (*selector, *flavor.node_labels.items()), (*tolerations, *flavor.tolerations)
    return rules._replace(selector=selector, tolerations=tolerations)


def _matches(node: NodeInfo, term: NodeTerm) -> bool:
    return (
        bool(term.match_expressions or term.match_fields)
        and all(test.matches(node.labels) for test in term.match_expressions)
        and all(test.matches({"metadata.name": node.name}) for test in term.match_fields)
    )
