"""Enumerating and fetching the topics of a Discourse site."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from http import HTTPStatus
from itertools import batched, chain
from typing import Any
from urllib.parse import quote

import orjson

from threadwise.connectors.discourse.api import API_KEY_VARIABLE, DiscourseApi, is_denial
from threadwise.connectors.discourse.categories import CategoryCache
from threadwise.connectors.discourse.listings import (
    TopicList,
    TopicLookup,
    is_pinned,
    iterate_post_pages,
)
from threadwise.connectors.http import RefusedError, UnavailableError
from threadwise.connectors.interface import ThreadReference
from threadwise.sources.discourse import (
    INACCESSIBLE_TOPIC_REASON,
    get_topic_exclusion_reason,
    parse_topic,
)
from threadwise.sources.field_parsers import JsonObject
from threadwise.sources.snapshot import RESTRICTED_CATEGORY_REASON, ThreadSnapshot
from threadwise.timestamps import parse_timestamp

MAX_POSTS_PER_REQUEST = 20


class TopicReader:
    """Converts the public topics of a site to snapshots."""

    def __init__(self, api: DiscourseApi, categories: CategoryCache) -> None:
        self._api = api
        self._categories = categories

    def list_all_topics(self) -> Iterator[ThreadSnapshot | ThreadReference]:
        """Yield every topic, from the post feed where it suffices.

        The feed is ordered newest first, so a topic is complete when its first post arrives. Each
        topic is yielded at that point, so an interrupted run keeps what it has read.
        """
        lookup = TopicLookup(self._api, self._categories)
        posts_by_topic: dict[int, list[JsonObject]] = defaultdict(list)
        yielded_ids = set()
        for post in chain.from_iterable(iterate_post_pages(self._api)):
            topic_id = post["topic_id"]
            posts_by_topic[topic_id].append(post)
            if post["post_number"] != 1:
                continue
            posts = posts_by_topic.pop(topic_id)
            topic = lookup.pop_topic(post)
            yielded_ids.add(topic_id)
            if topic is None:
                yield ThreadReference(str(topic_id))
            else:
                yield self._get_exclusion(topic) or self._assemble_topic(topic, posts)
        # The feed lacks the first post of these topics.
        for topic in lookup.iterate_remaining():
            if topic["id"] not in yielded_ids:
                yielded_ids.add(topic["id"])
                posts_by_topic.pop(topic["id"], None)
                yield self._get_exclusion(topic) or ThreadReference(str(topic["id"]))
        # These topics are absent from the topic list, or received posts older than their first.
        for topic_id in posts_by_topic:
            yield ThreadReference(str(topic_id))

    def list_active_topics(self, since: float) -> Iterator[ThreadSnapshot | ThreadReference]:
        """Yield the topics that were bumped or received a post since the timestamp `since`."""
        yielded_ids = set()
        for topic in TopicList(self._api, self._categories):
            if parse_timestamp(topic["bumped_at"]) >= since:
                yielded_ids.add(topic["id"])
                yield self._get_exclusion(topic) or ThreadReference(str(topic["id"]))
            elif not is_pinned(topic):
                break
        # Only the feed has the posts of muted categories and tags, and replies that bump nothing.
        for posts in iterate_post_pages(self._api):
            for post in posts:
                is_recent = parse_timestamp(post["created_at"]) >= since
                if is_recent and post["topic_id"] not in yielded_ids:
                    yielded_ids.add(post["topic_id"])
                    yield ThreadReference(str(post["topic_id"]))
            if parse_timestamp(posts[-1]["created_at"]) < since:
                break

    def fetch_topic(self, topic_id: str) -> ThreadSnapshot:
        """Return the current state of one topic, with all of its posts."""
        topic = self._fetch_topic_body(topic_id)
        if topic is None:
            return ThreadSnapshot.from_exclusion(topic_id, INACCESSIBLE_TOPIC_REASON)
        if exclusion := self._get_exclusion(topic):
            return exclusion
        post_stream = topic["post_stream"]
        if "stream" in post_stream:
            posts = self._fetch_posts_by_id(topic_id, post_stream)
        else:
            posts = self._fetch_posts_by_cursor(topic_id, post_stream)
        return parse_topic(topic, posts, self._api.base_url)

    def _fetch_topic_body(self, topic_id: str) -> JsonObject | None:
        """Return the topic's first page, or None if Discourse confirms that it is inaccessible.

        None removes the stored thread, so any inconclusive response raises an error.
        """
        topic_path = f"/t/{quote(topic_id, safe='')}"
        response = self._api.send_get(f"{topic_path}.json")
        if response.ok and "post_stream" in response.json:
            # A merged topic redirects to the topic that received its posts.
            return response.json if str(response.json["id"]) == topic_id else None
        if not is_denial(response):
            # Old versions deny this URL with an HTML page, and a permalink can redirect it
            # anywhere. The URL of the topic's posts is always denied with a JSON error.
            posts_response = self._api.send_get(f"{topic_path}/posts.json")
            if not is_denial(posts_response):
                return self._api.validate_response(response, "post_stream")  # Raises.
            response = posts_response
        self._verify_topic_access(denial_status=response.status)
        return None

    def _verify_topic_access(self, denial_status: int) -> None:
        """Raise if a denial is due to the key, which may be revoked or lack the scope."""
        listed_id = self._api.fetch_latest_topic_id()
        if listed_id is None or denial_status != HTTPStatus.FORBIDDEN:
            return
        if self._api.fetch_unless_denied(f"/t/{listed_id}.json", "post_stream") is None:
            raise RefusedError(
                f"Listed topics cannot be read. Check the scopes of ${API_KEY_VARIABLE}."
            )

    def _fetch_posts_by_id(self, topic_id: str, post_stream: JsonObject) -> list[JsonObject]:
        posts_by_id = _index_by_id(post_stream["posts"])
        missing_ids = [post_id for post_id in post_stream["stream"] if post_id not in posts_by_id]
        for batch in batched(missing_ids, MAX_POSTS_PER_REQUEST, strict=False):
            posts_by_id |= _index_by_id(self._fetch_posts(topic_id, {"post_ids[]": list(batch)}))
        if omitted_ids := set(missing_ids) - posts_by_id.keys():
            # Storing an incomplete topic would delete the omitted posts.
            raise UnavailableError(
                f"The site omitted {len(omitted_ids)} requested posts of topic {topic_id}."
            )
        return list(posts_by_id.values())

    def _fetch_posts_by_cursor(self, topic_id: str, post_stream: JsonObject) -> list[JsonObject]:
        """Page through a topic of 10,000 posts or more, for which Discourse lists no post ids."""
        posts_by_id: dict[int, JsonObject] = {}
        page = post_stream["posts"]
        while any(post["id"] not in posts_by_id for post in page):
            posts_by_id |= _index_by_id(page)
            page = self._fetch_posts(
                topic_id, {"post_number": page[-1]["post_number"], "asc": "true"}
            )
        last_post_id = post_stream.get("lastId")
        if last_post_id is not None and last_post_id not in posts_by_id:
            # Storing an incomplete topic would delete the missing posts.
            raise UnavailableError(
                f"The pages of topic {topic_id} ended before post {last_post_id}."
            )
        return list(posts_by_id.values())

    def _fetch_posts(self, topic_id: str, query: dict[str, Any]) -> list[JsonObject]:
        body = self._api.fetch_optional_json(f"/t/{topic_id}/posts.json", "post_stream", **query)
        if body is None:
            raise UnavailableError(f"Topic {topic_id} became inaccessible while it was being read.")
        posts: list[JsonObject] = body["post_stream"]["posts"]
        return posts

    def _assemble_topic(
        self, topic: JsonObject, feed_posts: list[JsonObject]
    ) -> ThreadSnapshot | ThreadReference:
        """Return a snapshot if `feed_posts` agree with the listed `topic`, else a reference."""
        snapshot = parse_topic(topic, feed_posts, self._api.base_url)
        listed_state = (topic["posts_count"], bool(topic.get("has_accepted_answer")))
        feed_state = (len(feed_posts), any(post.get("accepted_answer") for post in feed_posts))
        if not snapshot.excluded_counts and listed_state == feed_state:
            return snapshot
        versioned_data = [
            listed_state,
            topic.get("highest_post_number"),
            snapshot.thread,
            snapshot.members,
        ]
        return ThreadReference(
            snapshot.id,
            version=hashlib.sha256(orjson.dumps(versioned_data)).hexdigest(),
            versioned_post_ids=frozenset(str(post["id"]) for post in feed_posts),
        )

    def _get_exclusion(self, topic: JsonObject) -> ThreadSnapshot | None:
        """Return an empty snapshot if `topic` is not public, and otherwise None."""
        reason = get_topic_exclusion_reason(topic)
        category_id = topic.get("category_id")
        if not reason and category_id and not self._categories.is_readable(str(category_id)):
            reason = RESTRICTED_CATEGORY_REASON
        return ThreadSnapshot.from_exclusion(str(topic["id"]), reason) if reason else None


def _index_by_id(posts: list[JsonObject]) -> dict[int, JsonObject]:
    return {post["id"]: post for post in posts}
