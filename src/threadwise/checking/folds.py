"""Cross-validation splits grouped by thread."""

from collections.abc import Sequence

from sklearn.model_selection import GroupKFold

from threadwise.checking.tasks import Post
from threadwise.errors import InputError

MIN_FOLD_COUNT = 2


def split_folds(
    posts: Sequence[Post], fold_count: int, seed: int = 0
) -> list[tuple[list[int], list[int]]]:
    """Return (train indices, validation indices) into `posts` for each fold.

    All posts of a thread are in the same fold, since they are correlated.
    """
    groups_by_thread: dict[int, int] = {}  # keyed by object identity, since ids may be empty
    groups = []
    for post in posts:
        group = groups_by_thread.setdefault(id(post.thread), len(groups_by_thread))
        groups.append(group)
    thread_count = len(groups_by_thread)
    if not MIN_FOLD_COUNT <= fold_count <= thread_count:
        raise InputError(
            f"{thread_count} labelled threads cannot be split into {fold_count} folds. "
            f"The fold count must be at least {MIN_FOLD_COUNT} and at most the thread count."
        )
    splitter = GroupKFold(fold_count, shuffle=True, random_state=seed)
    return [
        (train_indices.tolist(), validation_indices.tolist())
        for train_indices, validation_indices in splitter.split(groups, groups=groups)
    ]
