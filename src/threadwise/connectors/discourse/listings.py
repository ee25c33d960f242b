"""The paginated topic list and post feed of a Discourse site.

Neither is complete. `/latest.json` omits muted categories and tags, and has a maximum page number.
`/posts.json` omits hidden posts and posts with staff colour, and has no tags.
"""

import math
from collections.abc import Iterator
from http import HTTPStatus
from itertools import count

from threadwise.connectors.discourse.api import DiscourseApi
from threadwise.connectors.discourse.categories import CategoryCache
from threadwise.sources.field_parsers import JsonObject
from threadwise.timestamps import parse_timestamp

TOPICS_PER_PAGE = 100
LEGACY_FEED_WINDOW_SIZE = 50
# A topic is created slightly before its first post.
CREATION_TIME_TOLERANCE_SECONDS = 60


def is_pinned(topic: JsonObject) -> bool:
    """Return whether `topic` may be listed out of order."""
    return bool(topic.get("pinned") or topic.get("pinned_globally"))


class TopicList:
    """The rows of `/latest.json` in the order that `query` selects, fetched lazily."""

    def __init__(self, api: DiscourseApi, categories: CategoryCache, **query: str) -> None:
        self._api = api
        self._categories = categories
        self._query = query
        self.is_truncated = False  # whether iteration ended at the site's maximum page number

    def __iter__(self) -> Iterator[JsonObject]:
        # Pages are counted here, since `more_topics_url` lacks `.json` and may drop the order.
        for page in count():
            response = self._api.send_get(
                "/latest.json", **self._query, per_page=TOPICS_PER_PAGE, page=page
            )
            if page > 0 and response.status == HTTPStatus.BAD_REQUEST:
                self.is_truncated = True
                return
            topic_list = self._api.validate_response(response, "topic_list")["topic_list"]
            topics = topic_list["topics"]
            category_ids = [
                str(topic["category_id"]) for topic in topics if topic.get("category_id")
            ]
            self._categories.prefetch_categories(category_ids)
            yield from topics
            if not topics or not topic_list.get("more_topics_url"):
                return


class TopicLookup:
    """Topic rows by id, fetched newest first and only as far back as the lookups require."""

    def __init__(self, api: DiscourseApi, categories: CategoryCache) -> None:
        self._newest_first = TopicList(api, categories, order="created")
        self._oldest_first = TopicList(api, categories, order="created", ascending="true")
        self._rows = self._iterate_rows()
        self._buffered_by_id: dict[int, JsonObject] = {}
        self._oldest_creation_time = math.inf

    def pop_topic(self, first_post: JsonObject) -> JsonObject | None:
        """Return the row of the topic that `first_post` starts, or None if it is not listed."""
        topic_id = first_post["topic_id"]
        cutoff_time = parse_timestamp(first_post["created_at"]) - CREATION_TIME_TOLERANCE_SECONDS
        while topic_id not in self._buffered_by_id and self._oldest_creation_time >= cutoff_time:
            topic = next(self._rows, None)
            if topic is None:
                break
            self._buffered_by_id[topic["id"]] = topic
        return self._buffered_by_id.pop(topic_id, None)

    def iterate_remaining(self) -> Iterator[JsonObject]:
        """Yield every row that `pop_topic` has not returned."""
        yield from self._buffered_by_id.values()
        yield from self._rows

    def _iterate_rows(self) -> Iterator[JsonObject]:
        listed_ids = set()
        for topic in self._newest_first:
            listed_ids.add(topic["id"])
            if not is_pinned(topic):
                self._oldest_creation_time = parse_timestamp(topic["created_at"])
            yield topic
        if not self._newest_first.is_truncated:
            return
        # The page limit applies to each order, so ascending order doubles the reachable topics.
        for topic in self._oldest_first:
            if topic["id"] not in listed_ids:
                yield topic
            elif not is_pinned(topic):
                return


def iterate_post_pages(api: DiscourseApi) -> Iterator[list[JsonObject]]:
    """Yield the non-empty pages of `/posts.json`, in descending order of post id.

    Old versions return a window of ids that includes `before`. Such a window can be empty before
    the end of the feed.
    """
    query: dict[str, int] = {}
    is_legacy_feed = False
    while body := api.fetch_optional_json("/posts.json", "latest_posts", **query):
        posts = sorted(body["latest_posts"], key=lambda post: -post["id"])
        new_posts = [post for post in posts if post["id"] < query.get("before", math.inf)]
        if len(new_posts) < len(posts):
            is_legacy_feed = True
        if new_posts:
            yield new_posts
            query["before"] = new_posts[-1]["id"]
        elif is_legacy_feed and query["before"] > LEGACY_FEED_WINDOW_SIZE:
            query["before"] -= LEGACY_FEED_WINDOW_SIZE - 1
        else:
            return
