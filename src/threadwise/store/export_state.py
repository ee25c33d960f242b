"""Reading the removals, edits and preferences that an export contains in addition to the posts."""

from collections.abc import Collection, Iterator
from dataclasses import fields

from threadwise.records import (
    CategoryAccess,
    ErasureMark,
    ErasureSalt,
    ForumRecord,
    MemberPreferences,
    PostHistory,
    Restoration,
    Withdrawal,
)
from threadwise.store.database import Store
from threadwise.store.removals import PRIVATE_REASONS, PostKey, Reason
from threadwise.store.rows import encode_json_array

ID_LIST = "(SELECT value FROM json_each(?1))"
PREFERENCE_COLUMNS = ", ".join(field.name for field in fields(MemberPreferences))
POST_DATES_QUERY = f"""
    SELECT id, '', max(seen, 0.0) FROM threads WHERE id IN {ID_LIST}
    UNION ALL SELECT thread, id, max(seen, 0.0) FROM answers WHERE thread IN {ID_LIST}"""
EDITS_QUERY = f"""
    SELECT thread, answer, field, as_of FROM edits WHERE thread IN {ID_LIST} ORDER BY field"""
REPLACED_VALUES_QUERY = f"""
    SELECT thread, answer, field, digest FROM replaced_values WHERE thread IN {ID_LIST}"""
NON_AUTHOR_PREFERENCES_QUERY = f"""
    SELECT {PREFERENCE_COLUMNS} FROM preferences
    WHERE NOT EXISTS (SELECT 1 FROM threads WHERE author = member)
        AND NOT EXISTS (SELECT 1 FROM answers WHERE author = member)"""


def get_post_histories(store: Store, thread_ids: Collection[str]) -> dict[PostKey, PostHistory]:
    """Return the history of every post in the threads `thread_ids`."""
    connection = store.connection
    parameters = [encode_json_array(thread_ids)]
    histories = {
        (thread_id, answer_id): PostHistory(as_of=seen)
        for thread_id, answer_id, seen in connection.execute(POST_DATES_QUERY, parameters)
    }
    # The edits of a removed answer remain in the table, and have no history.
    for thread_id, answer_id, field_name, as_of in connection.execute(EDITS_QUERY, parameters):
        if history := histories.get((thread_id, answer_id)):
            history.edit_times[field_name] = as_of
    replaced_rows = connection.execute(REPLACED_VALUES_QUERY, parameters)
    for thread_id, answer_id, field_name, digest in replaced_rows:
        if history := histories.get((thread_id, answer_id)):
            history.replaced_digests.setdefault(field_name, []).append(digest)
    return histories


def get_member_preferences(
    store: Store, member_ids: Collection[str]
) -> dict[str, MemberPreferences]:
    """Return the preferences of those `member_ids` that have any."""
    query = f"SELECT {PREFERENCE_COLUMNS} FROM preferences WHERE member IN {ID_LIST}"
    rows = store.connection.execute(query, [encode_json_array(member_ids)])
    return {row[0]: MemberPreferences(*row) for row in rows}


def iterate_forum_records(store: Store) -> Iterator[ForumRecord]:
    """Yield the removals and the preferences that belong to no stored post."""
    connection = store.connection
    for value, is_legacy in connection.execute("SELECT value, is_legacy FROM salts"):
        yield ErasureSalt(value=value, is_legacy=bool(is_legacy))
    for (digest,) in connection.execute("SELECT mark FROM forgotten"):
        yield ErasureMark(digest=digest)
    for row in connection.execute(NON_AUTHOR_PREFERENCES_QUERY):
        yield MemberPreferences(*row)
    for (category,) in connection.execute("SELECT id FROM private_categories"):
        yield CategoryAccess(category=category, is_private=True)
    for thread_id, answer_id, as_of in connection.execute("SELECT * FROM restorations"):
        yield Restoration(thread=thread_id, answer=answer_id, as_of=as_of)
    query = "SELECT thread, answer, created, seen, reason, is_from_dump FROM withdrawn"
    for thread_id, answer_id, created, seen, reason, is_from_dump in connection.execute(query):
        yield Withdrawal(
            thread=thread_id,
            answer=answer_id or None,
            created=created,
            as_of=seen,
            private=reason in PRIVATE_REASONS,
            is_manual=reason in (Reason.DELETED, Reason.PRIVATE_AND_DELETED),
            is_from_dump=bool(is_from_dump),
        )
