"""The policies that every scheduler has."""

from kuota.scheduling.assignment.assigners import Assigners
from kuota.scheduling.policies.backfill import Backfill
from kuota.scheduling.policies.base import Policy
from kuota.scheduling.policies.budgets import Budgets
from kuota.scheduling.policies.defragment import Defragment
from kuota.scheduling.policies.full_size import FullSize
from kuota.scheduling.policies.growth import Growth
from kuota.scheduling.state.scheduler_state import SchedulerState


class Policies:
    def __init__(self, state: SchedulerState, assigners: Assigners) -> None:
        self.budgets = Budgets(state, assigners)
        self.defragment = Defragment(state, assigners)
        self._all = [
            self.budgets,
            self.defragment,
            *(policy(state, assigners) for policy in (FullSize, Backfill, Growth)),
        ]

        # For each of a Policy's points, the policies that have something to say there.
        self.on_queue_edited = [policy.on_queue_edited for policy in self._overriding("on_queue_edited")]
        self.on_submitted = [policy.on_submitted for policy in self._overriding("on_submitted")]
        self.review = [policy.review for policy in self._overriding("review")]
        self.pass_head = [policy.pass_head for policy in self._overriding("pass_head")]
        self.on_reserved = [policy.on_reserved for policy in self._overriding("on_reserved")]
        self.on_alarm = [policy.on_alarm for policy in self._overriding("on_alarm")]
        self.on_idle = [policy.on_idle for policy in self._overriding("on_idle")]
        state.admission_rules += [policy.why_inadmissible for policy in self._overriding("why_inadmissible")]
        assigners.first_searches += [policy.find_victims for policy in self._overriding("find_victims")]

    def _overriding(self, point: str) -> list[Policy]:
        return [policy for policy in self._all if getattr(type(policy), point) is not getattr(Policy, point)]
