"""Rejects data from a second site, whose ids would overwrite those of the forum's own site.

Many files do not name their site, so their rows are also compared with the stored rows.
"""

import sqlite3
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from threadwise.errors import InputError
from threadwise.records import Thread
from threadwise.store import metadata
from threadwise.store.database import Store
from threadwise.timestamps import DAY_SECONDS

SITE_KEY = "site"
SEPARATE_FORUM_HINT = "Use a separate forum for each site, with --forum."
STORED_TABLE_PREFIX = "main."
STAGED_TABLE_PREFIX = "staged_"
TABLES_WITH_ORPHANS = ("answers", "votes")  # Rows without a parent are kept in `stray_{table}`.
TIMESTAMP_TOLERANCE_SECONDS = 60
MIN_VIOLATION_COUNT = 20  # For rules that a few rows of one site can also violate.


@dataclass(frozen=True, kw_only=True)
class ConsistencyRule:
    """A test on pairs of rows, which pairs from one site rarely violate.

    In both SQL conditions, `a` is the row of `left_table` and `b` is the row of `right_table`.
    """

    description: str  # Completes the phrase "N of M ...".
    left_table: str
    right_table: str
    join_condition: str
    violation_condition: str  # `{right_table}` is replaced with the qualified table name.
    # Merged accounts and migrated posts cause a few violations within one site.
    max_violation_fraction: float
    min_violation_count: int = 1


def _build_mismatch_condition(column: str) -> str:
    """Return SQL that is 1 if `a` and `b` have different non-empty values in `column`, else 0."""
    return f"coalesce(nullif(a.{column}, '') != nullif(b.{column}, ''), 0)"


HAS_SAME_ID = "a.id = b.id"
TIME_DIFFERENCE = "abs(a.created - b.created)"
HAS_DIFFERENT_TEXT = (
    f"iif(a.title = '' OR b.title = '', {_build_mismatch_condition('body')}, a.title != b.title)"
)
# A post can be edited, or moved to another account, or have its time rounded. Two of these three
# differences indicate a different post.
IS_DIFFERENT_THREAD = f"""
    {HAS_DIFFERENT_TEXT} + {_build_mismatch_condition("author")}
    + ({TIME_DIFFERENCE} > {TIMESTAMP_TOLERANCE_SECONDS}) >= 2"""
IS_CERTAINLY_DIFFERENT_THREAD = f"{IS_DIFFERENT_THREAD} AND {TIME_DIFFERENCE} > {DAY_SECONDS}"
IS_VOTE_ON_QUESTION = "a.post = b.id AND coalesce(a.thread, '') = ''"

# Rules for rows of one table that have the same id.
ID_CONFLICT_RULES = [
    ConsistencyRule(
        description="ids name a different thread",
        left_table="threads",
        right_table="threads",
        join_condition=HAS_SAME_ID,
        violation_condition=IS_CERTAINLY_DIFFERENT_THREAD,
        max_violation_fraction=0,
    ),
    ConsistencyRule(
        description="ids name a different thread",
        left_table="threads",
        right_table="threads",
        join_condition=HAS_SAME_ID,
        violation_condition=IS_DIFFERENT_THREAD,
        max_violation_fraction=0.5,
    ),
    ConsistencyRule(
        description="ids name a different member",
        left_table="members",
        right_table="members",
        join_condition=f"{HAS_SAME_ID} AND a.joined NOT NULL AND b.joined NOT NULL",
        violation_condition=f"""{_build_mismatch_condition("name")}
            AND abs(a.joined - b.joined) > {TIMESTAMP_TOLERANCE_SECONDS}""",
        max_violation_fraction=0.3,
    ),
    ConsistencyRule(
        description="ids name a different member",
        left_table="members",
        right_table="members",
        join_condition=f"{HAS_SAME_ID} AND a.name NOT NULL AND b.name NOT NULL",
        violation_condition=_build_mismatch_condition("name"),
        max_violation_fraction=0.7,
        min_violation_count=MIN_VIOLATION_COUNT,
    ),
]
# Rules for different tables that are imported separately, and so have no conflicting ids.
CROSS_TABLE_RULES = [
    ConsistencyRule(
        description="questions were asked before their author joined, or after their last visit",
        left_table="threads",
        right_table="members",
        join_condition="a.author = b.id AND b.joined NOT NULL",
        violation_condition=f"""a.created < b.joined - {DAY_SECONDS}
            OR a.created BETWEEN b.last_visit + {DAY_SECONDS}
                AND (SELECT max(last_visit) FROM {{right_table}})""",
        max_violation_fraction=0.3,
        min_violation_count=MIN_VIOLATION_COUNT,
    ),
    ConsistencyRule(
        description="votes are older than their question",
        left_table="votes",
        right_table="threads",
        join_condition=IS_VOTE_ON_QUESTION,
        violation_condition=f"a.created < b.created - 2 * {DAY_SECONDS}",
        max_violation_fraction=0.3,
        min_violation_count=MIN_VIOLATION_COUNT,
    ),
    ConsistencyRule(
        description="votes accept a question",
        left_table="votes",
        right_table="threads",
        join_condition=f"{IS_VOTE_ON_QUESTION} AND a.kind = 'accept'",
        violation_condition="""a.post NOT IN (SELECT id FROM main.answers)
            AND a.post NOT IN (SELECT id FROM staged_answers)""",
        max_violation_fraction=0.9,
        min_violation_count=3,
    ),
    ConsistencyRule(
        description="answers are older than their question",
        left_table="answers",
        right_table="threads",
        join_condition="a.thread = b.id",
        violation_condition=f"a.created < b.created - {DAY_SECONDS}",
        max_violation_fraction=0.3,
        min_violation_count=MIN_VIOLATION_COUNT,
    ),
]


def get_site(store: Store) -> str | None:
    """Return the forum's site, or None if no source has named it."""
    site: str | None = metadata.get_value(store, SITE_KEY)
    return site


def set_site(store: Store, site: str) -> None:
    """Record the forum's site. Raises `InputError` if it already has a different one."""
    with store.begin_write():
        stored_site = get_site(store)
        if not stored_site:
            metadata.set_value(store, SITE_KEY, site)
        elif stored_site != site:
            raise InputError(
                f"This forum holds {stored_site}, so it cannot store data from {site}. "
                f"{SEPARATE_FORUM_HINT}"
            )


def validate_thread_identity(store: Store, thread: Thread) -> None:
    """Raise `InputError` if a different stored thread has the id of `thread`."""
    query = f"""
        SELECT b.title FROM (SELECT ? id, ? title, ? body, ? author, ? created) a
        JOIN threads b ON {HAS_SAME_ID} WHERE {IS_CERTAINLY_DIFFERENT_THREAD}"""
    parameters = [thread.id, thread.title, thread.body, thread.author, thread.created]
    conflicting_row = store.connection.execute(query, parameters).fetchone()
    if conflicting_row:
        (stored_title,) = conflicting_row
        raise InputError(
            f"Thread {thread.id} is {stored_title!r} in this forum, but {thread.title!r} at its "
            f"source. {SEPARATE_FORUM_HINT}"
        )


def validate_same_site(
    site: str | None, source_name: str, other_site: str | None, other_source_name: str
) -> None:
    """Raise `InputError` if two sources both name their site, and the sites differ."""
    if site and other_site and site != other_site:
        raise InputError(
            f"{source_name} is from {site}, but {other_source_name} holds {other_site}. "
            f"{SEPARATE_FORUM_HINT} If the site was only renamed, pass --site {other_site}."
        )


def validate_id_conflicts(
    connection: sqlite3.Connection, new_prefix: str, old_prefix: str, table_names: Collection[str]
) -> None:
    """Apply `ID_CONFLICT_RULES` between `{new_prefix}{name}` and `{old_prefix}{name}` tables."""
    for rule in ID_CONFLICT_RULES:
        if rule.left_table in table_names:
            left_table = new_prefix + rule.left_table
            right_table = old_prefix + rule.right_table
            _apply_rule(connection, rule, left_table, right_table)


def validate_cross_table_consistency(
    connection: sqlite3.Connection, directories_by_table: Mapping[str, Collection[str]]
) -> None:
    """Apply `CROSS_TABLE_RULES` between the staged tables, and between staged and stored tables.

    `directories_by_table` holds the source directories of each staged table. A rule is skipped if
    both of its tables came from the same directories.
    """
    for rule in CROSS_TABLE_RULES:
        if directories_by_table[rule.left_table] == directories_by_table[rule.right_table]:
            continue
        staged_left = STAGED_TABLE_PREFIX + rule.left_table
        staged_right = STAGED_TABLE_PREFIX + rule.right_table
        _apply_rule(connection, rule, staged_left, staged_right)
        _apply_rule(connection, rule, staged_left, STORED_TABLE_PREFIX + rule.right_table)
        _apply_rule(connection, rule, STORED_TABLE_PREFIX + rule.left_table, staged_right)
        if rule.left_table in TABLES_WITH_ORPHANS:
            orphan_table = f"{STORED_TABLE_PREFIX}stray_{rule.left_table}"
            _apply_rule(connection, rule, orphan_table, staged_right)


def _apply_rule(
    connection: sqlite3.Connection, rule: ConsistencyRule, left_table: str, right_table: str
) -> None:
    """Raise `InputError` if the rows of any two sources exceed the thresholds of `rule`."""
    # CROSS JOIN fixes the join order. With the staged table first, a small import does not scan a
    # large forum.
    joined_tables = f"{left_table} a CROSS JOIN {right_table} b"
    if left_table.startswith(STORED_TABLE_PREFIX):
        joined_tables = f"{right_table} b CROSS JOIN {left_table} a"
    is_violation = rule.violation_condition.format(right_table=right_table)
    query = f"""
        SELECT {_build_source_expression("a", left_table)} AS left_source,
            {_build_source_expression("b", right_table)} AS right_source,
            count(*) FILTER (WHERE {is_violation}) AS violation_count,
            count(*) AS pair_count,
            min(a.id) FILTER (WHERE {is_violation})
        FROM {joined_tables} ON {rule.join_condition}
        GROUP BY left_source, right_source
        HAVING violation_count >= ? AND violation_count > ? * pair_count"""
    thresholds = [rule.min_violation_count, rule.max_violation_fraction]
    row = connection.execute(query, thresholds).fetchone()
    if row is None:
        return
    left_source, right_source, violation_count, pair_count, example_id = row
    summary = f"{left_source} and {right_source} seem to be different sites"
    if left_source == right_source:
        summary = f"{left_source} seems to mix two sites"
    raise InputError(
        f"{summary}: {violation_count:,} of {pair_count:,} {rule.description}, "
        f"for example id {example_id}. {SEPARATE_FORUM_HINT}"
    )


def _build_source_expression(alias: str, table_name: str) -> str:
    """Return SQL for the name of the file that the row `alias` came from, or "the forum"."""
    if table_name.startswith(STORED_TABLE_PREFIX):
        return "'the forum'"
    return f"(SELECT name FROM files WHERE number = {alias}.file)"
