"""Applying the removals that an import contains: erasures, withdrawals and private categories.

A removal applies only to the same post, and an export's removals only to the same site.
"""

from threadwise.errors import InputError
from threadwise.store import erasure, mutations, removals, site_validation, sync_state
from threadwise.store.database import Store
from threadwise.store.merge_rules import NEW_WITH_FILE
from threadwise.store.removals import CREATED_TOLERANCE_SECONDS, Reason
from threadwise.store.staged_posts import (
    STAGED_ANSWERS_QUERY,
    build_any_copy_condition,
    build_staged_copy_condition,
    build_stored_copy_condition,
)
from threadwise.store.staging import StagingDatabase
from threadwise.timestamps import DAY_SECONDS

PRIVATE_REASON_LIST = removals.format_sql_list(removals.PRIVATE_REASONS)
# `copy` has the id of `new`, but is a different post.
IS_OTHER_POST = f"abs(copy.created - new.created) >= {DAY_SECONDS}"
# The withdrawals of this import. A dump's are as new as the dump. An export's have their own date.
CREATE_NEW_TOMBSTONES = f"""
    CREATE TABLE staging.new_tombstones AS
    SELECT new.thread, coalesce(new.answer, '') AS answer, NULL AS author,
        coalesce(new.created, (
            SELECT created FROM main.threads WHERE id = new.thread AND new.answer IS NULL
        )) AS created,
        iif(files.is_snapshot OR new.as_of IS NULL, files.seen, new.as_of) AS seen,
        new.as_of NOT NULL AS is_dated,
        new.is_from_dump OR files.is_snapshot AND new.as_of NOT NULL AS is_from_dump,
        files.is_snapshot AS has_global_id, 0 AS is_repeated,
        CASE WHEN new.private AND new.is_manual THEN '{Reason.PRIVATE_AND_DELETED}'
             WHEN new.private THEN '{Reason.PRIVATE}'
             WHEN new.is_manual THEN '{Reason.DELETED}'
             ELSE '{Reason.WITHDRAWN}' END AS reason
    FROM withdrawals {NEW_WITH_FILE}"""
EXPORTED_WITHDRAWALS_QUERY = f"""
    SELECT new.thread, coalesce(new.answer, '') AS answer, new.created, new.file
    FROM withdrawals {NEW_WITH_FILE} WHERE new.as_of NOT NULL AND NOT files.is_snapshot"""
# The files that contain an export's removals or preferences.
EXPORT_NAMES_QUERY = f"""
    SELECT name FROM files WHERE number IN (
        SELECT file FROM erasure_marks
        UNION SELECT file FROM member_preferences
        UNION SELECT file FROM ({EXPORTED_WITHDRAWALS_QUERY}))"""


def validate_export_origin(store: Store, staging: StagingDatabase) -> None:
    """Raise `InputError` if an export of a possibly unrelated site would remove anything.

    Ids are unique within one site only. Call this before the staged site name is saved.
    """
    connection = store.connection
    export_row = connection.execute(EXPORT_NAMES_QUERY).fetchone()
    if export_row is None or _is_same_site(store, staging):
        return
    if target := _find_removal_target(store):
        raise InputError(
            f"{export_row[0]} would remove {target}, but it shares no thread or site name with "
            "the forum's other posts, so they seem to be different sites. Give each site a forum "
            "of its own, with --forum. If they are the same site, name it with --site."
        )
    # An opt-out is safe to apply to another member with the same id, but its reversal is not.
    connection.execute("UPDATE member_preferences SET opt_out_as_of = 0 WHERE NOT opted_out")


def import_erasure_marks(store: Store) -> bool:
    """Save the staged salts and marks, drop the members that match, and return if any was new."""
    connection = store.connection
    new_count = connection.execute(
        """INSERT INTO main.salts SELECT value, is_legacy FROM erasure_salts WHERE true
           ON CONFLICT DO UPDATE SET is_legacy = 1 WHERE excluded.is_legacy AND NOT is_legacy"""
    ).rowcount
    new_count += connection.execute(
        "INSERT OR IGNORE INTO main.forgotten SELECT digest FROM erasure_marks"
    ).rowcount
    if erasure.has_erasures(store):
        for table_name, column in (("staged_members", "id"), ("member_preferences", "member")):
            is_erased = erasure.build_member_condition(column)
            connection.execute(f"DELETE FROM {table_name} WHERE {is_erased}")
    return new_count > 0


def import_tombstones(store: Store) -> None:
    """Save the staged withdrawals that still apply, and list them in `new_tombstones`."""
    connection = store.connection
    connection.execute(
        f"""INSERT INTO main.restorations
            SELECT thread, answer, as_of FROM imported_restorations WHERE true
            {removals.RESTORATION_UPSERT}"""
    )
    # A first import is merged twice if another process creates the forum meanwhile.
    connection.execute("DROP TABLE IF EXISTS staging.new_tombstones")
    connection.execute(CREATE_NEW_TOMBSTONES)
    # The forum may hold a private topic's answers under a public topic that they were moved from.
    connection.execute(
        f"""INSERT INTO new_tombstones
            SELECT new.thread, new.answer, new.author, new.created, topic.seen, 0, 0,
                new.has_global_id, new.is_repeated, topic.reason
            FROM ({STAGED_ANSWERS_QUERY}) new JOIN new_tombstones topic USING (thread)
            WHERE topic.answer = '' AND topic.reason = '{Reason.PRIVATE}' AND new.has_global_id"""
    )
    _drop_inapplicable_tombstones(store)
    connection.execute(
        f"""INSERT INTO main.withdrawn (thread, answer, created, seen, reason, is_from_dump)
            SELECT thread, answer, created, seen, reason, is_from_dump FROM new_tombstones
            WHERE true {removals.TOMBSTONE_UPSERT}"""
    )
    # A source's tombstone does not block another post with the same id, nor a post that a newer
    # dump shows as undeleted.
    is_undeleted = "new.is_from_dump AND copy.is_snapshot AND copy.seen > new.seen"
    connection.execute(
        f"""DELETE FROM main.withdrawn AS new WHERE reason = '{Reason.WITHDRAWN}'
            AND {build_staged_copy_condition(f"{IS_OTHER_POST} OR {is_undeleted}")}"""
    )


def delete_public_categories(store: Store) -> None:
    """Unblock the categories that a staged site file shows to be public."""
    store.connection.execute(
        """DELETE FROM main.private_categories
           WHERE id IN (SELECT category FROM category_access WHERE NOT is_private)"""
    )


def import_private_categories(store: Store) -> None:
    """Save the staged private categories, which later imports then block."""
    store.connection.execute(
        """INSERT OR IGNORE INTO main.private_categories
           SELECT category FROM category_access WHERE is_private"""
    )


def remove_withdrawn_posts(store: Store) -> list[str]:
    """Remove the stored posts in `new_tombstones`, and return the ids of their threads.

    This runs after the merge, so that an answer can first move out of a deleted thread.
    """
    connection = store.connection
    # Only a dump lists members without posts. In other files, a name comes with the member's post.
    is_topic_file = f"(NOT new.is_dated OR new.reason IN {PRIVATE_REASON_LIST})"
    removed_posts = connection.execute(
        f"""SELECT thread, answer, {is_topic_file} FROM new_tombstones new
            WHERE {removals.IS_STORED}
            UNION
            SELECT post.thread, post.answer, {is_topic_file} FROM new_tombstones new
            CROSS JOIN (SELECT thread, +id AS answer, created FROM main.answers) post
            WHERE new.answer != '' AND {removals.build_move_condition("post")}"""
    ).fetchall()
    for thread_id, answer_id, should_delete_authors in removed_posts:
        author_rows = connection.execute(
            """SELECT author FROM main.threads WHERE id = ?1
               UNION SELECT author FROM main.answers WHERE thread = ?1""",
            [thread_id],
        ).fetchall()
        author_ids = [author_id for (author_id,) in author_rows]
        mutations.delete_post(store, (thread_id, answer_id))
        if should_delete_authors:
            sync_state.delete_members_without_posts(store, author_ids)
        else:
            mutations.delete_orphaned_members(store, author_ids)

    author_rows = connection.execute(
        """DELETE FROM main.stray_answers
           WHERE (thread, id) IN (SELECT thread, answer FROM new_tombstones)
               OR thread IN (SELECT thread FROM new_tombstones WHERE answer = '')
           RETURNING author"""
    ).fetchall()
    mutations.delete_orphaned_members(store, [author_id for (author_id,) in author_rows])
    # The authors of private posts that were removed earlier can no longer be listed.
    if connection.execute("SELECT 1 FROM category_access WHERE is_private").fetchone():
        connection.execute(f"DELETE FROM main.members WHERE {mutations.IS_ORPHANED_MEMBER}")
    return sorted({thread_id for thread_id, _, _ in removed_posts})


def _drop_inapplicable_tombstones(store: Store) -> None:
    """Drop the `new_tombstones` that refer to another post, or that newer information reverts."""
    was_restored = """new.is_dated AND new.seen < (
        SELECT as_of FROM main.restorations WHERE thread = new.thread AND answer = new.answer)"""
    # Release 0.1.0 advanced `seen` on a manual edit, which says nothing about the source.
    is_edited = (
        "EXISTS (SELECT 1 FROM main.edits WHERE thread = new.thread AND answer = new.answer)"
    )
    is_newer = "new.is_dated AND copy.seen > new.seen"
    was_synced_later = "new.seen < (SELECT as_of FROM main.readings WHERE thread = new.thread)"
    has_newer_copy = f"""
        {build_stored_copy_condition(f"{is_newer} AND NOT {is_edited} OR {was_synced_later}")}
        OR {build_staged_copy_condition(f"{is_newer} AND copy.is_dated")}"""
    store.connection.execute(
        f"""DELETE FROM new_tombstones AS new
            WHERE {build_any_copy_condition(IS_OTHER_POST)} OR {was_restored}
                OR reason = '{Reason.WITHDRAWN}' AND ({has_newer_copy})"""
    )


def _is_same_site(store: Store, staging: StagingDatabase) -> bool:
    """Return whether a site name or a shared post links the staged export to the other posts."""
    if staging.is_site_explicit:
        return True
    if staging.site and staging.site == site_validation.get_site(store):
        return True
    is_same_post = f"abs(copy.created - new.created) < {CREATED_TOLERANCE_SECONDS}"
    query = f"""
        SELECT EXISTS (SELECT 1 FROM overlapping_files WHERE name IN ({EXPORT_NAMES_QUERY}))
            OR EXISTS (
                SELECT 1 FROM staged_threads {NEW_WITH_FILE} CROSS JOIN main.threads copy
                WHERE files.name IN ({EXPORT_NAMES_QUERY}) AND copy.id = new.id AND {is_same_post})
            OR EXISTS (
                SELECT 1 FROM ({EXPORTED_WITHDRAWALS_QUERY}) new
                WHERE {build_any_copy_condition(is_same_post)})"""
    return bool(store.connection.execute(query).fetchone()[0])


def _find_removal_target(store: Store) -> str | None:
    """Describe a stored or staged member or post that the staged export would remove, if any."""
    query = f"""
        SELECT 'thread ' || thread FROM ({EXPORTED_WITHDRAWALS_QUERY}) new
        WHERE answer = '' AND {build_any_copy_condition()}
        UNION ALL
        SELECT 'member ' || id FROM erasure_salts salt CROSS JOIN (
            SELECT id FROM main.members
            UNION SELECT author FROM ({erasure.ALL_POSTS_QUERY})
            UNION SELECT author FROM staged_threads
            UNION SELECT author FROM staged_answers)
        WHERE fingerprint(salt.value || 'member ' || coalesce(id, ''))
            IN (SELECT digest FROM erasure_marks WHERE digest NOT IN main.forgotten)"""
    row = store.connection.execute(query).fetchone()
    return str(row[0]) if row else None
