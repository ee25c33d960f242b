"""When the acceptance and the score of an answer became known.

A dump holds only their final values. Using those from the time of posting would leak the future.
"""

import math
from collections.abc import Sequence

from threadwise.records import Answer, Vote
from threadwise.timestamps import DAY_SECONDS

# A score, or an acceptance without a date, counts as known this long after the answer.
LABEL_DELAY_SECONDS = 7 * DAY_SECONDS


def compute_vote_time(vote: Vote) -> float:
    """Return the midnight after `vote`. Dumps give only its day, so no earlier time is safe."""
    return (vote.created // DAY_SECONDS + 1) * DAY_SECONDS


def compute_accepted_time(answer: Answer, votes: Sequence[Vote]) -> float:
    """Return when `answer` was known to be accepted, or infinity if it was not accepted."""
    if not answer.accepted or answer.created is None:
        return math.inf
    if answer.accepted_at is not None:
        return max(answer.accepted_at, answer.created)
    accept_times = [compute_vote_time(vote) for vote in votes if vote.kind == "accept"]
    if accept_times:
        return max(*accept_times, answer.created)
    return answer.created + LABEL_DELAY_SECONDS


def compute_delayed_score(answer: Answer, votes: Sequence[Vote]) -> int:
    """Return the score `LABEL_DELAY_SECONDS` after `answer`; without `votes`, its final score."""
    score_votes = [vote for vote in votes if vote.kind != "accept"]
    if not score_votes or answer.created is None:
        return answer.score or 0
    label_time = answer.created + LABEL_DELAY_SECONDS
    known_votes = [vote for vote in score_votes if compute_vote_time(vote) <= label_time]
    return sum(1 if vote.kind == "up" else -1 for vote in known_votes)
