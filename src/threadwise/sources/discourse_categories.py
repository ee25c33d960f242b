"""Which categories of a Discourse site are public, according to the site files of one import.

A saved topic does not say whether its category is restricted. A site file can precede its topics,
follow them, or be imported alone, so the decision is made after the import's last file.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

from threadwise.errors import InputError
from threadwise.records import CategoryAccess, Withdrawal
from threadwise.sources.field_parsers import JsonObject, parse_boolean, parse_identifier

Visibility = Literal["public", "restricted", "omitted", "unknown"]
"""A complete site file omits the categories that the user who fetched it could not see."""

NON_PUBLIC: tuple[Visibility, ...] = ("restricted", "omitted")
MAX_LISTED_CATEGORY_COUNT = 10  # Applies to error messages.


@dataclass(frozen=True, slots=True)
class _Category:
    """A category as a site file lists it."""

    parent_id: str | None
    is_restricted: bool


def is_site_document(document: JsonObject) -> bool:
    """Return whether `document` is from /site.json, /categories.json or /c/{id}/show.json."""
    # Topics and search results can embed some categories too.
    if not document.keys().isdisjoint({"post_stream", "posts", "title"}):
        return False
    if "post_types" in document:
        return True
    return any("read_restricted" in category for category in _iterate_categories(document))


class CategoryVisibility:
    """Collects the site files and topics of one import. A conflict resolves to restricted."""

    def __init__(self) -> None:
        self.has_site_file = False
        self.checked_directories: set[Path] = set()  # already searched for a site.json
        self._categories: dict[str, _Category] = {}
        self._complete_listings: dict[str, set[str]] = {}  # category ids by file name
        self._topic_categories: set[tuple[str, str]] = set()  # (topic id, category id)
        self._logged_in_files: dict[str | None, str] = {}  # a file name by category id

    def add_site_document(self, document: JsonObject, file_name: str) -> None:
        """Record the categories of `document`, for which `is_site_document` is true."""
        self.has_site_file = True
        category_ids = set()
        for category in _iterate_categories(document):
            category_id = parse_identifier(category["id"]) or ""
            category_ids.add(category_id)
            is_restricted = parse_boolean(category["read_restricted"]) is not False
            if is_restricted or category_id not in self._categories:
                parent_id = parse_identifier(category.get("parent_category_id"))
                self._categories[category_id] = _Category(parent_id, is_restricted)
        # A site that loads categories lazily lists few or none, so an omission proves nothing.
        if document.get("categories") and not document.get("lazy_load_categories"):
            self._complete_listings.setdefault(file_name, set()).update(category_ids)

    def add_topic(self, topic_id: str, category_id: str | None) -> None:
        """Record a topic of the import, so that a site file that comes later applies to it."""
        if category_id:
            self._topic_categories.add((topic_id, category_id))

    def require_site_file(self, category_id: str | None, file_name: str) -> None:
        """Record that `file_name` holds a topic of `category_id` that a logged-in user fetched."""
        self._logged_in_files.setdefault(category_id, file_name)

    def get_visibility(self, category_id: str | None) -> Visibility:
        """Return the visibility of a category, which is public only if all its ancestors are."""
        lineage = self._list_lineage(category_id)
        categories = [self._categories.get(ancestor_id) for ancestor_id in lineage]
        if any(category and category.is_restricted for category in categories):
            return "restricted"
        if any(not listing.issuperset(lineage) for listing in self._complete_listings.values()):
            return "omitted"
        return "public" if categories and all(categories) else "unknown"

    def list_withdrawals(self, threads: Iterable[tuple[str, str, str | None]]) -> list[Withdrawal]:
        """Return a withdrawal for each topic, and each of `threads`, in a non-public category.

        `threads` holds the id, category and author of the staged and stored threads. Raises
        `InputError` if no site file covers a logged-in user's topic, or if a site file belongs to
        another site.
        """
        self._validate_logged_in_topics()
        if not self.has_site_file:
            return []
        topics = ((topic_id, category_id, None) for topic_id, category_id in self._topic_categories)
        visibilities: dict[str, Visibility] = {}
        is_private_by_thread: dict[str, bool] = {}
        for thread_id, category_id, author_id in chain(topics, threads):
            if not _is_discourse_id(category_id):
                continue
            if category_id not in visibilities:
                visibilities[category_id] = self.get_visibility(category_id)
            is_topic = _is_discourse_id(thread_id) and _is_discourse_id(author_id or "0")
            if visibilities[category_id] == "restricted":
                is_private_by_thread[thread_id] = True
            elif visibilities[category_id] == "omitted" and is_topic:
                # The site file may be older than the category, so this removal can be restored.
                is_private_by_thread.setdefault(thread_id, False)
        self._validate_same_site(set(visibilities))
        return [
            Withdrawal(thread=thread_id, private=is_private)
            for thread_id, is_private in sorted(is_private_by_thread.items())
        ]

    def list_category_access(self) -> list[CategoryAccess]:
        """Return a record for each listed category that is known to be public or restricted."""
        records = []
        for category_id in self._categories:
            visibility = self.get_visibility(category_id)
            if visibility in ("public", "restricted"):
                is_private = visibility == "restricted"
                records.append(CategoryAccess(category=category_id, is_private=is_private))
        return records

    def _list_lineage(self, category_id: str | None) -> list[str]:
        """Return `category_id` and its known ancestors."""
        lineage: list[str] = []
        while category_id and category_id not in lineage:
            lineage.append(category_id)
            category = self._categories.get(category_id)
            category_id = category.parent_id if category else None
        return lineage

    def _validate_logged_in_topics(self) -> None:
        unknown_ids = [
            category_id
            for category_id in self._logged_in_files
            if self.get_visibility(category_id) == "unknown"
        ]
        if not unknown_ids:
            return
        listed_ids = ", ".join(map(str, unknown_ids[:MAX_LISTED_CATEGORY_COUNT]))
        advice = "Import the site's /site.json with them"
        if self.has_site_file:
            advice = "Also import /c/ID/show.json for each of those categories and their parents"
        file_name = self._logged_in_files[unknown_ids[0]]
        raise InputError(
            f"{file_name}: the topics were fetched by a logged-in user, "
            f"and no site file says whether their categories ({listed_ids}) are public. "
            f"{advice}, or pass --assume-public if every topic is public."
        )

    def _validate_same_site(self, used_category_ids: set[str]) -> None:
        for file_name, listing in self._complete_listings.items():
            if used_category_ids and listing.isdisjoint(used_category_ids):
                raise InputError(
                    f"{file_name}: the site file lists none of the topics' categories, so it would "
                    "remove every topic. Fetch /site.json from the same site, as the same user."
                )


def _is_discourse_id(value: str) -> bool:
    """Return whether `value` is an integer, as all Discourse ids are."""
    return value.removeprefix("-").isdecimal()


def _iterate_categories(document: JsonObject) -> Iterator[JsonObject]:
    """Yield the category objects of `document`, including nested subcategories."""
    category_list = document.get("category_list")
    container = category_list if isinstance(category_list, dict) else document
    categories = container.get("categories") or container.get("subcategory_list")
    if not isinstance(categories, list):
        categories = [document.get("category")]
    for category in categories:
        if isinstance(category, dict):
            yield category
            yield from _iterate_categories(category)
