"""Members, their preferences and availability, and the community's policy for asking them."""

import time
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any

from threadwise.community.eligibility import MemberCapacity
from threadwise.community.policy import WEEK_SECONDS, Policy, Preferences
from threadwise.community.results import Availability, MemberSummary
from threadwise.errors import NotFoundError, ThreadwiseError
from threadwise.records import Member
from threadwise.services import member_lookup
from threadwise.services.activity import ActivityService
from threadwise.services.directory import ForumDirectory
from threadwise.services.member_lookup import MemberReference
from threadwise.services.purges import PurgeService
from threadwise.store import erasure, members, mutations, posts, request_log
from threadwise.store import policy as policy_store
from threadwise.store import preferences as preferences_store
from threadwise.store.preferences import PreferencesRow


class MemberService:
    """Finds members, stores their preferences, and decides who can take a request."""

    def __init__(
        self, directory: ForumDirectory, activity: ActivityService, purges: PurgeService
    ) -> None:
        self._directory = directory
        self._activity = activity
        self._purges = purges

    def search_members(
        self, query: str = "", *, limit: int = 50, offset: int = 0
    ) -> list[MemberSummary]:
        """List the members whose name contains `query` or whose id equals it, by answer count."""
        rows = members.search_members(self._directory.store, query.strip(), limit, offset)
        return [
            MemberSummary(user=row.member_id, name=row.name, answers=row.answer_count)
            for row in rows
        ]

    def resolve_member(self, reference: MemberReference) -> str:
        """Return the id of the member with this id or name. `id:` or `name:` disambiguates."""
        return member_lookup.resolve_member(self._directory.store, reference)

    def match_author(self, author: MemberReference) -> list[str]:
        """Return the ids of all members that the value of `Thread.author` can denote."""
        return member_lookup.match_author(self._directory.store, author)

    def get_names(self, member_ids: Collection[str]) -> dict[str, str]:
        """Return the display name of each member: the name if there is one, else the id."""
        members_by_id = posts.get_members(self._directory.store, member_ids)
        return {member.id: member.name or member.id for member in members_by_id.values()}

    def require_member(self, member_id: str) -> None:
        """Raise `NotFoundError` unless the forum has a member `member_id`."""
        if not members.has_member(self._directory.store, member_id):
            raise NotFoundError(f"The forum has no member {member_id!r}.")

    def reject_erased_member(self, member_id: str | None) -> None:
        """Raise `ThreadwiseError` for an erased member, whose writes the store would ignore."""
        if member_id is not None and erasure.is_member_erased(self._directory.store, member_id):
            raise ThreadwiseError(
                "author: this member was forgotten, so their data cannot be stored."
            )

    def save_member(self, member: Member) -> Member:
        """Add a member, or replace their name, URL and bot flag."""
        store = self._directory.store
        with store.begin_write():
            self.reject_erased_member(member.id)
            mutations.save_manual_member(store, member)
        self._purges.purge_removed_data(is_interactive=True)  # Erases a replaced name or URL.
        return member

    def get_policy(self) -> Policy:
        """Return the community's rules for asking members."""
        return Policy(**policy_store.get_settings(self._directory.store))

    def update_policy(self, **changes: Any) -> Policy:
        """Set the `Policy` fields in `changes`, and return the new policy."""
        store = self._directory.store
        with store.begin_write():
            policy = replace(self.get_policy(), **changes)
            policy_store.save_settings(store, changes)
        return policy

    def get_preferences(self, member_id: str) -> Preferences:
        """Return a member's preferences. Raises `NotFoundError` for an unknown member."""
        self.require_member(member_id)
        return self.get_all_preferences().get(member_id, Preferences())

    def get_all_preferences(self) -> dict[str, Preferences]:
        """Return the preferences of each member who has set any, by member id."""
        rows_by_member = preferences_store.get_preferences(self._directory.store)
        return {member_id: _parse_preferences(row) for member_id, row in rows_by_member.items()}

    def update_preferences(self, member_id: str, **changes: Any) -> Preferences:
        """Set the `Preferences` fields in `changes`, and return the new preferences."""
        store = self._directory.store
        with store.begin_write():
            preferences = replace(self.get_preferences(member_id), **changes)
            preferences_store.save_preferences(
                store, member_id, _serialize_preferences(preferences)
            )
        return preferences

    def get_unavailable_ids(self) -> set[str]:
        """Return the ids of the members who opted out or are away today.

        The date is today's even for an old question, because a suggestion is acted on now.
        """
        return _select_unavailable_ids(self.get_all_preferences())

    def count_weekly_requests(self) -> dict[str, int]:
        """Count each member's requests of the last seven days."""
        start_time = time.time() - WEEK_SECONDS
        return request_log.count_requests_by_member(self._directory.store, start_time)

    def get_capacity(self, policy: Policy) -> MemberCapacity:
        """Return the current capacity of all members under `policy`."""
        preferences_by_member = self.get_all_preferences()
        return MemberCapacity(
            policy=policy,
            weekly_request_counts=self.count_weekly_requests(),
            preferences_by_member=preferences_by_member,
            unavailable_ids=_select_unavailable_ids(preferences_by_member),
        )

    def get_availability(self, member_ids: Collection[str]) -> dict[str, Availability]:
        """Return for each member "available", or the reason why they cannot be asked now."""
        policy = self.get_policy()
        capacity = self.get_capacity(policy)
        active_ids = self._activity.get_active_ids(policy)

        def classify_member(member_id: str) -> Availability:
            if capacity.get_preferences(member_id).opted_out:
                return "opted out"
            if member_id in capacity.unavailable_ids:
                return "away"
            if member_id not in active_ids:
                return "quiet"
            return "available" if capacity.count_remaining_requests(member_id) else "at their cap"

        return {member_id: classify_member(member_id) for member_id in member_ids}


def _select_unavailable_ids(preferences_by_member: dict[str, Preferences]) -> set[str]:
    today = datetime.now(UTC).date()
    return {
        member_id
        for member_id, preferences in preferences_by_member.items()
        if preferences.opted_out or preferences.is_away_on(today)
    }


def _parse_preferences(row: PreferencesRow) -> Preferences:
    return Preferences(
        opted_out=row.opted_out,
        away_from=date.fromisoformat(row.away_from) if row.away_from else None,
        away_until=date.fromisoformat(row.away_until) if row.away_until else None,
        weekly_cap=row.weekly_cap,
    )


def _serialize_preferences(preferences: Preferences) -> PreferencesRow:
    return PreferencesRow(
        opted_out=preferences.opted_out,
        away_from=preferences.away_from.isoformat() if preferences.away_from else None,
        away_until=preferences.away_until.isoformat() if preferences.away_until else None,
        weekly_cap=preferences.weekly_cap,
    )
