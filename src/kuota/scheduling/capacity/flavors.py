"""Whether a flavor's nodes suit a pod."""

from functools import lru_cache

from kuota.api.queues import FlavorSpec
from kuota.scheduling.model.shapes import NodeRules
from kuota.scheduling.reasons import Unsuitable


class Flavor:
    def __init__(self, name: str, spec: FlavorSpec) -> None:
        self.name = name
        self.spec = spec
        self.objection = lru_cache(maxsize=256)(self._objection)

    def _objection(self, rules: NodeRules) -> Unsuitable | None:
        tolerations = (*rules.tolerations, *self.spec.tolerations)
        for taint in self.spec.node_taints:
            if taint.effect != "PreferNoSchedule" and not any(t.tolerates(taint) for t in tolerations):
                return Unsuitable(f"does not tolerate the taint {taint.key} of flavor {self.name}")
        # A label that the flavor does not mention may well be on its nodes, so it rules nothing out.
        labels = self.spec.node_labels
        for key, value in rules.selector:
            if labels.get(key, value) != value:
                return Unsuitable(f"selects {key}={value}, and flavor {self.name} has {labels[key]}")
        if rules.terms and not any(
            all(test.matches(labels) for test in term.match_expressions if test.key in labels) for term in rules.terms
        ):
            return Unsuitable(f"has a node affinity that rules out flavor {self.name}")
        return None
