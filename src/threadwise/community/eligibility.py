"""Which members may be asked, and how often. Live assignment and the simulation share this."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

from threadwise.community.policy import Policy, Preferences
from threadwise.routing.arrays import Floats
from threadwise.routing.reference_time import compute_reference_time
from threadwise.timestamps import DAY_SECONDS

MAX_CANDIDATE_COUNT = 30  # Only this many of a question's top-ranked members can be asked.
# Inactivity is measured from the oldest of this many newest answers, so that a few answers added
# to an old dump do not make all of its members inactive.
ACTIVITY_ANSWER_COUNT = 10
DEFAULT_PREFERENCES = Preferences()


@dataclass(frozen=True, slots=True)
class AssignmentCandidate:
    """A member who could be asked about a question, with their probability of solving it."""

    thread_id: str
    member_id: str
    probability: float
    is_newcomer: bool


@dataclass(frozen=True, slots=True)
class MemberCapacity:
    """The state that determines how many more requests each member can take."""

    policy: Policy
    weekly_request_counts: Mapping[str, int]  # Of the last seven days, by member id.
    preferences_by_member: Mapping[str, Preferences] = field(default_factory=dict)
    unavailable_ids: Container[str] = frozenset()  # Members who opted out or are away.

    def get_preferences(self, member_id: str) -> Preferences:
        """Return the member's preferences, or the defaults if they have set none."""
        return self.preferences_by_member.get(member_id, DEFAULT_PREFERENCES)

    def count_remaining_requests(self, member_id: str) -> int:
        """Return how many more requests `member_id` can take now."""
        if member_id in self.unavailable_ids:
            return 0
        weekly_cap = self.get_preferences(member_id).get_weekly_cap(self.policy)
        return max(0, weekly_cap - self.weekly_request_counts.get(member_id, 0))


def compute_activity_start(answer_times: Floats, policy: Policy, current_time: float) -> float:
    """Return the timestamp from which an answer makes its author count as active.

    `answer_times` are the ascending timestamps of the forum's newest answers.
    """
    regular_times = answer_times[answer_times <= compute_reference_time(answer_times)]
    end_time = regular_times[-ACTIVITY_ANSWER_COUNT:].min(initial=current_time)
    return float(end_time) - policy.quiet_days * DAY_SECONDS


def filter_eligible_candidates(
    candidates: Iterable[AssignmentCandidate], policy: Policy, active_ids: Container[str]
) -> list[AssignmentCandidate]:
    """Return the `candidates` whose member is active and reaches `policy.min_probability`."""
    return [
        candidate
        for candidate in candidates
        if candidate.member_id in active_ids and candidate.probability >= policy.min_probability
    ]
