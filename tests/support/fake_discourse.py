"""A fake Discourse site, written from its OpenAPI document and its source.

A request with the API key can read every topic, as an admin's can.
"""

import copy
import itertools
import math
import re
import time
from typing import NamedTuple

from tests.support.fake_server import FakeServer, format_iso_timestamp

API_KEY = "9f2c7e1ab04d4c55a1e0"
API_USERNAME = "helper"
DEFAULT_TIME = 1.6e9
SECONDS_PER_DAY = 86400

REGULAR_POST = 1
STAFF_COLOUR_POST = 2
SMALL_ACTION_POST = 3
WHISPER_POST = 4

FORBIDDEN = 403, {"errors": ["You are not permitted to view it."], "error_type": "invalid_access"}
NOT_FOUND = 404, {"errors": ["The resource could not be found."], "error_type": "not_found"}
READ_ONLY = 503, {"errors": ["The site is in read only mode."], "error_type": "read_only"}
READ_ONLY_SCOPES = [
    {"resource": "global", "action": "read", "key": "read", "allowed_parameters": None}
]
TOPIC_LIST_FIELDS = [
    *("id", "title", "archetype", "visible", "closed", "archived"),
    *("category_id", "created_at", "bumped_at", "pinned", "tags"),
]
POSTS_PER_CHUNK = 20
POSTS_PER_FEED_PAGE = 50
DEFAULT_TOPICS_PER_PAGE = 30
CATEGORIES_PER_PAGE = 20
SUBCATEGORY_PREVIEW_COUNT = 5
ANONYMOUS_CACHE_SECONDS = 60


class Notification(NamedTuple):
    """A message, assignment, whisper or reply that the site has created."""

    kind: str
    topic_id: int | None
    recipient: str | None
    text: str | None


class FakeDiscourse(FakeServer):
    """A site with the public category 1, `support`, and the restricted category 2, `staff`."""

    def __init__(self):
        super().__init__()
        self.topics = {}
        self.users = {}
        self.categories = {}
        self.notifications = []
        self.queued_posts = []
        self.create_category(1, "support")
        self.create_category(2, "staff", read_restricted=True)

        # The API user and the key.
        self.api_user = {
            "username": API_USERNAME,
            "admin": True,
            "trust_level": 1,
            "whisperer": True,
            "can_assign": True,
            "can_send_private_messages": True,
        }
        self.key_scopes = []  # An empty list is the global scope.
        self.muted_topic_ids = set()
        self.read_only_category_ids = set()  # The API user may not reply in these.
        # Users who muted the API user. Their profiles do not show it, and a message fails.
        self.muting_usernames = set()

        # Site settings.
        self.assignable_usernames = None  # None makes every user assignable.
        self.has_lazy_categories = False
        self.is_read_only = False
        self.requires_post_approval = False
        self.anonymous_cache = None  # A dict enables the cache.
        self.max_topics_per_page = 100
        self.max_list_page = 2000
        self.mega_topic_post_count = 10_000
        self.max_messages_per_day = 20
        self.max_mentions_per_post = 10
        self.newuser_max_mentions_per_post = 2

        # The behaviour of old versions.
        self.has_legacy_feed = False
        self.has_html_topic_errors = False
        self.ignores_whisper = False

        self._deleted_topic_statuses = {}
        self._message_times = []
        self._post_ids = itertools.count(1001)

    # Building the site's content.

    def create_category(self, category_id, slug, **fields):
        """Add a category, which is public unless `fields` restrict it."""
        defaults = {"id": category_id, "slug": slug, "name": slug.title(), "read_restricted": False}
        self.categories[category_id] = defaults | fields

    def create_topic(
        self, title, username="ann", text="Please help.", created_at=DEFAULT_TIME, **fields
    ):
        """Add a topic with its first post, and return its id."""
        topic_id = max([0, *self.topics, *self._deleted_topic_statuses]) + 1
        self.topics[topic_id] = {
            "id": topic_id,
            "title": title,
            "archetype": "regular",
            "visible": True,
            "category_id": 1,
            "closed": False,
            "archived": False,
            "pinned": False,
            "created_at": format_iso_timestamp(created_at),
            "posts": [],
            **fields,
        }
        self.create_post(topic_id, username, text, created_at)
        return topic_id

    def create_post(self, topic_id, username, text, created_at=None, **fields):
        """Append a post to a topic, and return it. Posts are a minute apart by default."""
        topic = self.topics[topic_id]
        post_count = len(topic["posts"])
        user = self.users.setdefault(username, {"id": len(self.users) + 1, "username": username})
        post = {
            "id": next(self._post_ids),
            "topic_id": topic_id,
            "post_number": post_count + 1,
            "post_type": REGULAR_POST,
            "user_id": user["id"],
            "username": username,
            "cooked": f"<p>{text}</p>",
            "created_at": format_iso_timestamp(created_at or DEFAULT_TIME + 60 * post_count),
            "actions_summary": [],
            "hidden": False,
            "accepted_answer": False,
            **fields,
        }
        topic["posts"].append(post)
        topic["bumped_at"] = post["created_at"]
        return post

    def move_post(self, post, topic_id):
        """Move `post` to the end of another topic."""
        self.topics[post["topic_id"]]["posts"].remove(post)
        target_posts = self.topics[topic_id]["posts"]
        post.update(topic_id=topic_id, post_number=len(target_posts) + 1)
        target_posts.append(post)

    def delete_topic(self, topic_id, status=404):
        """Delete a topic, whose URL then responds with `status`."""
        del self.topics[topic_id]
        self._deleted_topic_statuses[topic_id] = status

    def load_topic(self, document):
        """Add a topic that was saved from a real site."""
        posts = document["post_stream"]["posts"]
        last_post_date = posts[-1]["created_at"]
        self.topics[document["id"]] = document | {"posts": posts, "bumped_at": last_post_date}

    def export_topic(self, topic_id):
        """Return a topic with all of its posts, as an archiver saves it."""
        document = dict(self.topics[topic_id])
        posts = document.pop("posts")
        document["post_stream"] = {"posts": posts, "stream": [post["id"] for post in posts]}
        return document

    # Routing and permissions.

    def build_response(self, request):
        """Serve anonymous GET requests from the cache, unless a cookie bypasses it."""
        has_bypass_cookie = "_bypass_cache=" in request.headers.get("cookie", "")
        is_cacheable = request.method == "GET" and not (_has_key(request) or has_bypass_cookie)
        if self.anonymous_cache is None or not is_cacheable:
            return self._route_request(request)
        expiry_time, response = self.anonymous_cache.get(str(request), (0, None))
        if time.time() < expiry_time:
            return response
        response = copy.deepcopy(self._route_request(request))
        if response[0] == 200:
            self.anonymous_cache[str(request)] = (time.time() + ANONYMOUS_CACHE_SECONDS, response)
        return response

    def _route_request(self, request):
        credentials = (request.headers.get("api-key"), request.headers.get("api-username"))
        if _has_key(request) and credentials != (API_KEY, API_USERNAME):
            return FORBIDDEN
        if request.method != "GET":
            if not (_has_key(request) and self._scopes_allow_write(request)):
                return FORBIDDEN
            if self.is_read_only:
                return READ_ONLY
        routes = {
            r"GET /site\.json": self._get_site,
            r"GET /c/(\d+)/show\.json": self._get_category,
            r"GET /categories\.json": self._list_categories,
            r"GET /categories/find\.json": self._find_categories,
            r"GET /session/scopes\.json": lambda _: (200, {"scopes": self.key_scopes}),
            r"GET /session/current\.json": lambda _: (200, {"current_user": self.api_user}),
            r"GET /latest\.json": self._list_topics,
            r"GET /posts\.json": self._list_posts,
            r"GET /t/(\d+)\.json": self._get_topic,
            r"GET /t/(\d+)/posts\.json": self._get_topic_posts,
            r"GET /u/([^/]+)\.json": self._get_profile,
            r"GET /assign/suggestions\.json": self._get_assignment_suggestions,
            r"GET /groups/experts/members\.json": self._list_assignable_users,
            r"POST /posts\.json": self._handle_new_post,
            r"POST /t/(\d+)/invite\.json": self._invite_user,
            r"PUT /assign/assign\.json": self._assign_topic,
            r"DELETE /posts/(\d+)\.json": self._delete_post,
        }
        for pattern, handler in routes.items():
            if match := re.fullmatch(pattern, f"{request.method} {request.path}"):
                response = handler(request, *match.groups())
                if self.is_read_only and response[0] == 200:
                    return *response, {"Discourse-Readonly": "true"}
                return response
        return NOT_FOUND

    def _scopes_allow_write(self, request):
        scope_names = {(scope["resource"], scope["key"]) for scope in self.key_scopes}
        can_create_posts = ("topics", "write") in scope_names
        return not scope_names or (request.path == "/posts.json" and can_create_posts)

    def _is_staff(self):
        return self.api_user.get("admin") or self.api_user.get("moderator")

    def _can_see_category(self, request, category_id):
        category = self.categories.get(category_id, {"read_restricted": True})
        return _has_key(request) or not category["read_restricted"]

    def _is_listable(self, request, topic):
        is_regular = topic["archetype"] == "regular"
        return is_regular and self._can_see_category(request, topic["category_id"])

    def _can_reply(self, topic):
        is_open = not (topic["closed"] or topic["archived"])
        return is_open and topic["category_id"] not in self.read_only_category_ids

    def _can_message(self, user):
        """Staff may message anyone. Other users need a recipient who allows messages."""
        if not self.api_user["can_send_private_messages"]:
            return False
        if self._is_staff():
            return True
        is_sanctioned = self.api_user.get("silenced_till") or user.get("suspended_till")
        return user.get("allow_private_messages", True) and not is_sanctioned

    # Categories.

    def _get_visible_categories(self, request):
        return [
            category
            for category_id, category in self.categories.items()
            if self._can_see_category(request, category_id)
        ]

    def _get_site(self, request):
        categories = self._get_visible_categories(request)
        site = {"post_types": {"regular": REGULAR_POST, "whisper": WHISPER_POST}}
        if self.has_lazy_categories:
            # Only the categories of the user's sidebar are preloaded.
            categories = categories[:1] if _has_key(request) else []
            site["lazy_load_categories"] = True
        return 200, site | {"categories": categories}

    def _get_category(self, request, category_id):
        if int(category_id) not in self.categories:
            return NOT_FOUND
        if not self._can_see_category(request, int(category_id)):
            return FORBIDDEN
        return 200, {"category": self.categories[int(category_id)]}

    def _list_categories(self, request):
        """Serve the paginated list of a site that loads categories lazily."""
        children_by_parent = {}
        for category in self._get_visible_categories(request):
            children_by_parent.setdefault(category.get("parent_category_id"), []).append(category)
        parent_id = _get_integer(request, "parent_category_id", None)
        offset = (max(1, _get_integer(request, "page", 1)) - 1) * CATEGORIES_PER_PAGE
        page = children_by_parent.get(parent_id, [])[offset : offset + CATEGORIES_PER_PAGE]
        if parent_id is None:
            for category in list(page):
                page += children_by_parent.get(category["id"], [])[:SUBCATEGORY_PREVIEW_COUNT]
        rows = []
        for category in page:
            child_ids = [child["id"] for child in children_by_parent.get(category["id"], [])]
            rows.append(category | {"subcategory_ids": child_ids})
        return 200, {"category_list": {"categories": rows}}

    def _find_categories(self, request):
        requested_ids = set(map(int, request.query.get("ids[]", [])))
        visible_categories = self._get_visible_categories(request)
        rows = [category for category in visible_categories if category["id"] in requested_ids]
        return (200, {"categories": rows}) if rows else NOT_FOUND

    # Topics and posts.

    def _list_topics(self, request):
        page = _get_integer(request, "page", 0)
        if page > self.max_list_page:
            return 400, {"errors": ["You supplied invalid parameters to the request: page"]}
        topics = [
            topic
            for topic in self.topics.values()
            if self._is_listable(request, topic)
            and topic["id"] not in self.muted_topic_ids
            and (topic["visible"] or _has_key(request))
        ]
        sort_field = "created_at" if request.query.get("order") == ["created"] else "bumped_at"
        is_descending = request.query.get("ascending") != ["true"]
        topics.sort(key=lambda topic: topic[sort_field], reverse=is_descending)
        topics.sort(key=lambda topic: not topic["pinned"])
        requested_size = _get_integer(request, "per_page", DEFAULT_TOPICS_PER_PAGE)
        page_size = min(requested_size, self.max_topics_per_page)
        rows = [_build_topic_row(topic) for topic in topics[page * page_size :][:page_size]]
        topic_list = {"topics": rows}
        if len(rows) == page_size:
            topic_list["more_topics_url"] = f"/latest?page={page + 1}"
        return 200, {"topic_list": topic_list}

    def _list_posts(self, request):
        posts = []
        for topic in self.topics.values():
            if topic["visible"] and self._is_listable(request, topic):
                posts += topic["posts"]
        before_id = _get_integer(request, "before", None)
        if self.has_legacy_feed:
            max_id = before_id or max(post["id"] for post in posts)
            posts = [post for post in posts if max_id - POSTS_PER_FEED_PAGE < post["id"] <= max_id]
        else:
            posts = [
                post
                for post in posts
                if post["id"] < (before_id or math.inf)
                and post["post_type"] == REGULAR_POST
                and not post["hidden"]
            ]
        posts.sort(key=lambda post: post["id"], reverse=True)
        return 200, {"latest_posts": posts[:POSTS_PER_FEED_PAGE]}

    def _get_topic_denial(self, request, topic_id):
        if topic_id not in self.topics:
            return self._deleted_topic_statuses.get(topic_id, 404), NOT_FOUND[1]
        if not (_has_key(request) or self._is_listable(request, self.topics[topic_id])):
            return FORBIDDEN
        return None

    def _get_visible_posts(self, request, topic_id):
        posts = self.topics[topic_id]["posts"]
        return [post for post in posts if _has_key(request) or post["post_type"] != WHISPER_POST]

    def _get_topic(self, request, topic_id):
        topic_id = int(topic_id)
        if denial := self._get_topic_denial(request, topic_id):
            return (
                (denial[0], "<div>Page not found</div>") if self.has_html_topic_errors else denial
            )
        posts = self._get_visible_posts(request, topic_id)
        post_stream = {"posts": posts[:POSTS_PER_CHUNK]}
        if len(posts) >= self.mega_topic_post_count:
            post_stream |= {"isMegaTopic": True, "lastId": posts[-1]["id"]}
        else:
            post_stream["stream"] = [post["id"] for post in posts]
        details = {}  # A missing permission is omitted.
        if _has_key(request) and self._can_reply(self.topics[topic_id]):
            details["can_create_post"] = True
        return 200, self.export_topic(topic_id) | {"post_stream": post_stream, "details": details}

    def _get_topic_posts(self, request, topic_id):
        topic_id = int(topic_id)
        if denial := self._get_topic_denial(request, topic_id):
            return denial
        posts = self._get_visible_posts(request, topic_id)
        cursor = _get_integer(request, "post_number", None)
        if "post_ids[]" in request.query:
            page = [post for post in posts if str(post["id"]) in request.query["post_ids[]"]]
        elif cursor is None:
            page = posts[:POSTS_PER_CHUNK]
        elif request.query.get("asc") == ["true"]:
            page = [post for post in posts if post["post_number"] > cursor][:POSTS_PER_CHUNK]
        else:
            page = [post for post in posts[::-1] if post["post_number"] < cursor][:POSTS_PER_CHUNK]
        return 200, {"id": topic_id, "post_stream": {"posts": page}}

    # Users and notifications.

    def _get_profile(self, request, username):
        is_api_user = username == self.api_user["username"]
        user = self.api_user if is_api_user else self.users.get(username)
        if not user:
            return NOT_FOUND
        profile = {key: value for key, value in user.items() if key != "allow_private_messages"}
        can_message = _has_key(request) and not is_api_user and self._can_message(user)
        return 200, {"user": profile | {"can_send_private_message_to_user": can_message}}

    def _is_assignable(self, username):
        return self.assignable_usernames is None or username in self.assignable_usernames

    def _get_assignment_suggestions(self, request):
        if not self.api_user["can_assign"]:
            return FORBIDDEN
        return 200, {"assign_allowed_on_groups": ["experts"], "suggestions": [self.api_user]}

    def _list_assignable_users(self, request):
        users = [user for username, user in self.users.items() if self._is_assignable(username)]
        page = users[: _get_integer(request, "limit", 50)]
        return 200, {"members": page, "owners": [], "meta": {"total": len(users)}}

    def _handle_new_post(self, request):
        fields = request.json
        is_message = fields.get("archetype") == "private_message"
        mention_limit = self.max_mentions_per_post
        if self.api_user["trust_level"] == 0 and not is_message:
            mention_limit = self.newuser_max_mentions_per_post
        mention_count = len(set(re.findall(r"@\w+", fields["raw"])))
        if mention_count > mention_limit and not self._is_staff():
            return 422, {"errors": [f"You can only mention {mention_limit} users in a post."]}
        return self._create_message(fields) if is_message else self._create_reply(fields)

    def _create_reply(self, fields):
        topic_id = fields["topic_id"]
        if not self._can_reply(self.topics[topic_id]):
            return 422, {"errors": ["Something has gone wrong. Perhaps this topic was closed."]}
        if self.requires_post_approval and not self._is_staff():
            self.queued_posts.append(fields["raw"])  # The queue does not store the post type.
            return 200, {"action": "enqueued", "success": True, "pending_count": 1}
        is_whisper = fields.get("whisper") == "true" and not self.ignores_whisper
        kind = "whisper" if is_whisper else "reply"
        self.notifications.append(Notification(kind, topic_id, None, fields["raw"]))
        post_type = WHISPER_POST if is_whisper else REGULAR_POST
        post = self.create_post(
            topic_id, API_USERNAME, fields["raw"], time.time(), post_type=post_type
        )
        return 200, post

    def _create_message(self, fields):
        username = fields["target_recipients"]
        is_muted = username in self.muting_usernames and not self._is_staff()
        if is_muted or not self._can_message(self.users[username]):
            return 422, {"errors": [f"Sorry, {username} is not accepting messages at the moment."]}
        current_time = time.time()
        window_start = current_time - SECONDS_PER_DAY
        recent_times = [send_time for send_time in self._message_times if send_time > window_start]
        if len(recent_times) >= self.max_messages_per_day and not self._is_staff():
            wait_seconds = int(recent_times[0] - window_start) + 1
            body = {
                "errors": ["You have reached the daily limit."],
                "extras": {"wait_seconds": wait_seconds},
            }
            return 429, body, {"Retry-After": wait_seconds}
        self._message_times.append(current_time)
        self.notifications.append(Notification("message", None, username, fields["raw"]))
        return 200, {"id": next(self._post_ids), "post_type": REGULAR_POST}

    def _invite_user(self, request, topic_id):
        if self.topics[int(topic_id)]["archetype"] != "private_message":
            return 422, {"errors": ["Invitations are for personal messages only."]}
        username = request.json["user"]
        self.notifications.append(Notification("invite", int(topic_id), username, None))
        return 200, {"user": self.users[username]}

    def _assign_topic(self, request):
        username = request.json["username"]
        if not self._is_assignable(username):
            return 400, {"error": f"@{username} is not in a group that can be assigned."}
        self.notifications.append(Notification("assign", request.json["target_id"], username, None))
        return 200, {"success": "OK"}

    def _delete_post(self, request, post_id):
        for topic in self.topics.values():
            topic["posts"] = [post for post in topic["posts"] if post["id"] != int(post_id)]
        return 200, ""


def _has_key(request):
    return "api-key" in request.headers


def _get_integer(request, name, default):
    return int(request.query[name][0]) if name in request.query else default


def _build_topic_row(topic):
    posts = topic["posts"]
    return {name: topic[name] for name in TOPIC_LIST_FIELDS if name in topic} | {
        "posts_count": sum(post["post_type"] != WHISPER_POST for post in posts),
        "highest_post_number": max((post["post_number"] for post in posts), default=0),
        "has_accepted_answer": any(post["accepted_answer"] for post in posts),
    }
