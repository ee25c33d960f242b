"""Erasing a member."""

from threadwise.community.results import ErasureResult
from threadwise.errors import ThreadwiseError
from threadwise.services.directory import ForumDirectory
from threadwise.services.indexes import IndexService
from threadwise.services.members import MemberService
from threadwise.services.purges import PurgeService
from threadwise.store import erasure, posts, purging, search


class ErasureService:
    """Implements the `forget` command."""

    def __init__(
        self,
        directory: ForumDirectory,
        members: MemberService,
        indexes: IndexService,
        purges: PurgeService,
    ) -> None:
        self._directory = directory
        self._members = members
        self._indexes = indexes
        self._purges = purges

    def erase_member(self, member_id: str) -> ErasureResult:
        """Permanently erase a member and all of their posts.

        No import, sync or API call restores them. The call is idempotent, and repeating it
        completes a run that was interrupted.
        """
        store = self._directory.store
        is_erased = erasure.is_member_erased(store, member_id)
        if not is_erased and not erasure.has_former_posts(store, member_id):
            self._members.require_member(member_id)
        with store.begin_write():
            name = posts.get_members(store, [member_id])[member_id].name
            counts = erasure.erase_member(store, member_id)
            search.rebuild_search_index(store)

        # The database is rewritten below, whether or not a purge is pending.
        self._purges.purge_removed_data(is_interactive=True)
        self._indexes.clear_cache()
        self._purges.clear_caches()
        if not purging.rewrite_database(store):
            raise ThreadwiseError(
                f"The member is erased, but old bytes may remain in {store.path}, because a long "
                "job is using it or the disk is full. Run forget again later, with the member's id."
            )
        # Listed first, so that the result also names any model that `redact_models` deletes.
        registries = self._directory.list_model_registries()
        self._purges.redact_models()

        if not name and not member_id.isdecimal():
            name = member_id  # Many sources use the login name as the id.
        return ErasureResult(
            questions=counts.question_count,
            answers=counts.answer_count,
            retrain=[registry.directory.name for registry in registries],
            mentioned_in=erasure.list_threads_mentioning(store, name) if name else [],
        )
