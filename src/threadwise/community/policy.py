"""The settings that limit requests: the community's policy, and each member's preferences.

The command line imports this module at start-up. It validates without pydantic, whose import
would about double the start-up time.
"""

from dataclasses import dataclass, field, fields
from datetime import date
from typing import Any

from threadwise.errors import InputError
from threadwise.timestamps import DAY_SECONDS

WEEK_SECONDS = 7 * DAY_SECONDS
MAX_WEEKLY_CAP = 1000


def _define_setting(default: float, *, minimum: float, maximum: float, description: str) -> Any:
    """Return a dataclass field. Its metadata keys are arguments of `pydantic.Field`."""
    metadata = {"ge": minimum, "le": maximum, "description": description}
    return field(default=default, metadata=metadata)


def _validate_range(name: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise InputError(f"{name} must be between {minimum} and {maximum}, not {value}.")


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """The community's rules for asking members."""

    weekly_cap: int = _define_setting(
        3,
        minimum=0,
        maximum=MAX_WEEKLY_CAP,
        description="Maximum number of requests to one member in any seven days.",
    )
    per_question: int = _define_setting(
        3, minimum=1, maximum=10, description="Maximum number of members asked per question."
    )
    quiet_days: int = _define_setting(
        90,
        minimum=1,
        maximum=36500,
        description="Days without an answer after which a member is no longer asked.",
    )
    min_probability: float = _define_setting(
        0.005,
        minimum=0,
        maximum=1,
        description="Minimum probability of solving the question for a member to be asked.",
    )
    newcomer_share: float = _define_setting(
        0.1, minimum=0, maximum=1, description="Fraction of requests reserved for newcomers."
    )
    newcomer_answers: int = _define_setting(
        5, minimum=1, maximum=1000, description="Maximum number of answers of a newcomer."
    )

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            _validate_range(setting.name, value, setting.metadata["ge"], setting.metadata["le"])

    def is_newcomer(self, answer_count: int) -> bool:
        """Return whether a member with `answer_count` answers is a newcomer."""
        return answer_count <= self.newcomer_answers


@dataclass(frozen=True, slots=True, kw_only=True)
class Preferences:
    """One member's preferences. Both away dates are inclusive, and either may be omitted."""

    opted_out: bool = False
    away_from: date | None = None
    away_until: date | None = None
    weekly_cap: int | None = None  # None selects the policy's cap.

    def __post_init__(self) -> None:
        if self.away_from and self.away_until and self.away_until < self.away_from:
            raise InputError(
                f"away_until ({self.away_until}) is before away_from ({self.away_from})."
            )
        if self.weekly_cap is not None:
            _validate_range("weekly_cap", self.weekly_cap, 0, MAX_WEEKLY_CAP)

    def is_away_on(self, day: date) -> bool:
        """Return whether `day` is within the away dates."""
        if self.away_from is None and self.away_until is None:
            return False
        return (self.away_from or date.min) <= day <= (self.away_until or date.max)

    def get_weekly_cap(self, policy: Policy) -> int:
        """Return the member's own cap if it is set, else that of `policy`."""
        return policy.weekly_cap if self.weekly_cap is None else self.weekly_cap
