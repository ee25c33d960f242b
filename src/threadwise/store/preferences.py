"""Members' opt-outs, away dates and weekly caps.

The opt-out and the limits have separate change times (`opt_out_as_of` and `as_of`; 0 if unknown),
so an import can update one without reverting the other.
"""

import time
from typing import NamedTuple

from threadwise.store.database import Store

LIMIT_COLUMNS = "away_from, away_until, weekly_cap"


class PreferencesRow(NamedTuple):
    """One member's stored preferences. The dates are in ISO 8601 format."""

    opted_out: bool
    away_from: str | None
    away_until: str | None
    weekly_cap: int | None


def get_preferences(store: Store) -> dict[str, PreferencesRow]:
    """Return the preferences of each member who has set any, by member id."""
    rows = store.connection.execute(f"SELECT member, opted_out, {LIMIT_COLUMNS} FROM preferences")
    return {
        member_id: PreferencesRow(bool(opted_out), *limits)
        for member_id, opted_out, *limits in rows
    }


def save_preferences(store: Store, member_id: str, row: PreferencesRow) -> None:
    """Store a member's preferences. A change time is updated only if its values change."""
    parameters = row._asdict() | {"member": member_id, "now": time.time()}
    store.connection.execute(
        "INSERT OR IGNORE INTO preferences (member, opted_out) VALUES (:member, 0)", parameters
    )
    store.connection.execute(
        """UPDATE preferences SET opted_out = :opted_out, opt_out_as_of = :now
           WHERE member = :member AND opted_out != :opted_out""",
        parameters,
    )
    store.connection.execute(
        f"""UPDATE preferences
            SET ({LIMIT_COLUMNS}, as_of) = (:away_from, :away_until, :weekly_cap, :now)
            WHERE member = :member
                AND ({LIMIT_COLUMNS}) IS NOT (:away_from, :away_until, :weekly_cap)""",
        parameters,
    )


def merge_staged_preferences(store: Store) -> None:
    """Apply an import's preferences where they are newer. On equal times, an opt-out wins."""
    columns = f"member, opted_out, {LIMIT_COLUMNS}, opt_out_as_of, as_of"
    # Without a WHERE clause, SQLite would parse ON CONFLICT as a join constraint.
    insert = f"""
        INSERT INTO main.preferences ({columns})
        SELECT {columns} FROM member_preferences WHERE true"""
    store.connection.execute(
        f"""{insert} ON CONFLICT DO UPDATE
            SET opted_out = excluded.opted_out, opt_out_as_of = excluded.opt_out_as_of
            WHERE (excluded.opt_out_as_of, excluded.opted_out) > (opt_out_as_of, opted_out)"""
    )
    store.connection.execute(
        f"""{insert} ON CONFLICT DO UPDATE
            SET ({LIMIT_COLUMNS}, as_of) =
                (excluded.away_from, excluded.away_until, excluded.weekly_cap, excluded.as_of)
            WHERE excluded.as_of > as_of OR (as_of = 0 AND coalesce({LIMIT_COLUMNS}) IS NULL)"""
    )
