"""The categories of a Discourse site, and which of them may be read."""

import time
from collections.abc import Collection, Iterable
from http import HTTPStatus
from itertools import batched, count
from urllib.parse import quote

from threadwise.connectors.discourse.api import DiscourseApi
from threadwise.sources.field_parsers import JsonObject

CACHE_TTL_SECONDS = 60
MAX_IDS_PER_REQUEST = 100


class CategoryCache:
    """Category metadata that is at most `CACHE_TTL_SECONDS` old.

    `/site.json` lists every category unless the site loads categories lazily. In that case the
    categories in use are fetched by id, in batches.
    """

    def __init__(self, api: DiscourseApi, included_restricted: Collection[str]) -> None:
        self._api = api
        self._included_restricted = set(included_restricted)  # ids and slugs
        self._categories_by_id: dict[str, JsonObject | None] = {}  # None means inaccessible
        self._requested_ids: set[str] = set()
        self._is_lazy = False
        self._expiry_time = float("-inf")

    def refresh_if_expired(self) -> None:
        """Reload the site's categories, and those requested so far, if the TTL has passed."""
        if time.monotonic() < self._expiry_time:
            return
        site = self._api.fetch_json("/site.json", "post_types")
        preloaded_categories = site.get("categories") or []
        self._is_lazy = bool(site.get("lazy_load_categories")) or not preloaded_categories
        self._categories_by_id = {}
        self._store_categories(preloaded_categories)
        self._fetch_missing(self._requested_ids)
        self._expiry_time = time.monotonic() + CACHE_TTL_SECONDS

    def prefetch_categories(self, category_ids: Iterable[str]) -> None:
        """Load `category_ids` and their ancestors, and reload them whenever the cache expires."""
        self.refresh_if_expired()
        self._fetch_missing(set(category_ids))

    def is_readable(self, category_id: str) -> bool:
        """Return whether the category and its ancestors are public, or included explicitly."""
        self.refresh_if_expired()
        if category_id not in self._categories_by_id:
            self._categories_by_id[category_id] = self._fetch_category(category_id)
            self._requested_ids.add(category_id)
        category = self._categories_by_id[category_id]
        if category is None:
            return False
        if {category_id, category["slug"]} & self._included_restricted:
            return True
        if category["read_restricted"]:
            return False
        parent_id = category.get("parent_category_id")
        return not parent_id or self.is_readable(str(parent_id))

    def list_readable_categories(self) -> list[JsonObject]:
        """Return every category of the site for which `is_readable` is true."""
        self.refresh_if_expired()
        if self._is_lazy:
            self._store_categories(self._fetch_all())
            # Listing can outlast the TTL, and expiring now would discard the result.
            self._expiry_time = time.monotonic() + CACHE_TTL_SECONDS
        categories = [category for category in self._categories_by_id.values() if category]
        return [category for category in categories if self.is_readable(str(category["id"]))]

    def _fetch_category(self, category_id: str) -> JsonObject | None:
        """Return one category, or None if the site denies it while it accepts the credentials."""
        path = f"/c/{quote(category_id, safe='')}/show.json"
        body = self._api.fetch_unless_denied(path, "category")
        if body is None:
            self._api.fetch_latest_topic_id()  # A revoked key is denied in the same way.
            return None
        category: JsonObject = body["category"]
        return category

    def _store_categories(self, categories: Iterable[JsonObject]) -> None:
        self._categories_by_id.update((str(category["id"]), category) for category in categories)

    def _fetch_missing(self, category_ids: set[str]) -> None:
        missing_ids = sorted(category_ids - self._categories_by_id.keys())
        if not self._is_lazy or not missing_ids:
            return
        self._requested_ids.update(missing_ids)
        categories: list[JsonObject] = []
        for batch in batched(missing_ids, MAX_IDS_PER_REQUEST, strict=False):
            query = {"ids[]": list(batch)}
            response = self._api.send_get("/categories/find.json", **query)
            # 404 means that no id is visible. `is_readable` then confirms each one separately.
            if response.status != HTTPStatus.NOT_FOUND:
                categories += self._api.validate_response(response, "categories")["categories"]
        self._store_categories(categories)
        parent_ids = {category.get("parent_category_id") for category in categories}
        self._fetch_missing({str(parent_id) for parent_id in parent_ids if parent_id})

    def _fetch_all(self) -> list[JsonObject]:
        """List every category. The top-level list includes only five subcategories per parent."""
        categories_by_id: dict[int, JsonObject] = {}
        pending_queries: list[dict[str, int]] = [{}]
        while pending_queries:
            listed_by_id = self._fetch_list_pages(pending_queries.pop())
            new_ids = listed_by_id.keys() - categories_by_id.keys()
            categories_by_id.update(listed_by_id)
            for category_id in sorted(new_ids):
                child_ids = listed_by_id[category_id].get("subcategory_ids") or []
                if any(child_id not in categories_by_id for child_id in child_ids):
                    pending_queries.append({"parent_category_id": category_id})
        return list(categories_by_id.values())

    def _fetch_list_pages(self, query: dict[str, int]) -> dict[int, JsonObject]:
        categories_by_id: dict[int, JsonObject] = {}
        for page in count(1):
            body = self._api.fetch_json("/categories.json", "category_list", page=page, **query)
            page_by_id = {
                category["id"]: category for category in body["category_list"]["categories"]
            }
            if page_by_id.keys() <= categories_by_id.keys():
                break
            categories_by_id.update(page_by_id)
        return categories_by_id
