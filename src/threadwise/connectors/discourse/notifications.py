"""Asking the members of a Discourse site: by personal message, assignment or whisper."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import quote

from threadwise.connectors.discourse.api import (
    API_KEY_VARIABLE,
    API_USERNAME_VARIABLE,
    DiscourseApi,
)
from threadwise.connectors.http import RefusedError, UnavailableError
from threadwise.connectors.interface import (
    SetupError,
    ThreadRefusedError,
    TooManyRecipientsError,
    UnexpectedEffectError,
)
from threadwise.connectors.messages import format_answered_title, format_member_list
from threadwise.connectors.results import DiagnosticResult
from threadwise.errors import ThreadwiseError
from threadwise.records import Thread
from threadwise.routing.results import Expert
from threadwise.sources.discourse import WHISPER_POST_TYPE
from threadwise.sources.field_parsers import JsonObject

# The defaults of `newuser max mentions per post` and `max mentions per post`. Staff are exempt.
MAX_NEW_USER_MENTION_COUNT = 2
MAX_MENTION_COUNT = 10
MAX_GROUP_PAGE_SIZE = 1000


@dataclass(frozen=True, slots=True)
class Permission:
    """The field of the current user that grants a method, and how to obtain it."""

    user_field: str
    remedy: str


PERMISSIONS_BY_METHOD = {
    "message": Permission(
        "can_send_private_messages", "Add it to `personal message enabled groups`."
    ),
    "assign": Permission(
        "can_assign", "Switch on `assign enabled`, and add it to `assign allowed on groups`."
    ),
    "whisper": Permission("whisperer", "Add it to `whispers allowed groups`."),
}


def can_notify(api: DiscourseApi, method: str, expert: Expert) -> bool:
    """Return whether the name still identifies `expert`, who can post and accepts `method`."""
    profile = api.fetch_profile(expert.name)
    if profile is None or str(profile.get("id")) != expert.user or _is_sanctioned(profile):
        return False
    return method != "message" or bool(profile.get("can_send_private_message_to_user", True))


def fetch_mention_limit(api: DiscourseApi) -> int | None:
    """Return the default limit on the API user's mentions per post, or None for staff."""
    user = api.fetch_current_user()
    if user.get("admin") or user.get("moderator"):
        return None
    return MAX_NEW_USER_MENTION_COUNT if user.get("trust_level") == 0 else MAX_MENTION_COUNT


def fetch_assignable_ids(api: DiscourseApi) -> set[str] | None:
    """Return the ids of the users who can be assigned, or None if the site does not list all."""
    suggestions = api.fetch_optional_json("/assign/suggestions.json", "assign_allowed_on_groups")
    if not suggestions or not suggestions["assign_allowed_on_groups"]:
        return None
    user_ids: set[str] = set()
    for group_name in suggestions["assign_allowed_on_groups"]:
        path = f"/groups/{quote(group_name, safe='')}/members.json"
        group = api.fetch_optional_json(path, "members", limit=MAX_GROUP_PAGE_SIZE)
        if group is None or group["meta"]["total"] > MAX_GROUP_PAGE_SIZE:
            return None
        user_ids.update(str(user["id"]) for user in group["members"] + group["owners"])
    return user_ids


def is_reply_forbidden(api: DiscourseApi, topic_id: str) -> bool:
    """Return whether the topic is open, but the API user may not reply to it."""
    topic = api.fetch_unless_denied(f"/t/{int(topic_id)}.json", "id")
    if topic is None or topic.get("closed") or topic.get("archived"):
        return False
    return "details" in topic and not topic["details"].get("can_create_post")


def check_permissions(api: DiscourseApi, method: str) -> Iterator[DiagnosticResult]:
    """Check that the API user and the key's scopes allow `method`, using GET requests only.

    Raises `ReadOnlyError` if the site accepts no writes.
    """
    if not api.is_authenticated:
        yield DiagnosticResult(
            False, f"To act on the site, set ${API_KEY_VARIABLE} and ${API_USERNAME_VARIABLE}."
        )
        return
    user = api.fetch_current_user()
    permission = PERMISSIONS_BY_METHOD[method]
    if user.get(permission.user_field):
        yield DiagnosticResult(True, f"That user may {method}.")
    else:
        yield DiagnosticResult(False, f"That user may not {method}. {permission.remedy}")
    profile = api.fetch_profile(user["username"])
    if profile is None:
        yield DiagnosticResult(
            False, "Profiles cannot be read to verify usernames. Widen the key's scope."
        )
    elif _is_sanctioned(profile):
        yield DiagnosticResult(
            False, f"User {user['username']} is silenced or suspended, and cannot post."
        )
    yield _check_key_scopes(api, method)
    api.require_writable()


def send_message(api: DiscourseApi, thread: Thread, expert: Expert) -> None:
    """Send `expert` a personal message with a link to `thread`."""
    # The site previews the link only if the topic is public, so the title is not repeated here.
    answered_title = format_answered_title(expert)
    reason = f" You answered {answered_title}." if answered_title else ""
    greeting = f"Hello @{expert.name}, this question has no answer yet, and you may know one."
    post = api.send_mutation(
        "POST",
        "/posts.json",
        archetype="private_message",
        target_recipients=expert.name,
        title=f"Could you help with question {thread.id}?",
        raw=f"{greeting}{reason}\n\n{thread.url}",
    )
    _require_confirmation(api, post, "id")


def assign_topic(api: DiscourseApi, thread: Thread, expert: Expert) -> None:
    """Assign the topic to `expert`, unless that would replace an existing assignee."""
    topic_id = int(thread.id)
    topic = api.fetch_json(f"/t/{topic_id}.json", "id")
    if topic.get("assigned_to_user") or topic.get("assigned_to_group"):
        raise ThreadRefusedError("The topic is already assigned.")
    result = api.send_mutation(
        "PUT", "/assign/assign.json", target_id=topic_id, target_type="Topic", username=expert.name
    )
    _require_confirmation(api, result, "success")


def send_whisper(api: DiscourseApi, thread: Thread, experts: Sequence[Expert]) -> None:
    """Mention `experts` in one whisper. Raises `UnexpectedEffectError` if it becomes public."""
    # Old versions publish the post if the permission is missing, or if `whisper` is a boolean.
    permission = PERMISSIONS_BY_METHOD["whisper"]
    if not api.fetch_current_user().get(permission.user_field):
        raise SetupError(f"${API_USERNAME_VARIABLE} may not whisper. {permission.remedy}")
    if is_reply_forbidden(api, thread.id):
        raise SetupError(f"${API_USERNAME_VARIABLE} may not reply in category {thread.category}.")
    topic_id = int(thread.id)
    member_list = format_member_list(experts, [f"@{expert.name}" for expert in experts])
    raw = f"Who could answer question {topic_id}:\n\n{member_list}"
    try:
        post = api.send_mutation("POST", "/posts.json", topic_id=topic_id, whisper="true", raw=raw)
    except RefusedError as error:
        # A site can lower its mention limits. The API hides them, and the error is localized.
        if error.status == HTTPStatus.UNPROCESSABLE_CONTENT and len(experts) > 1:
            raise TooManyRecipientsError(str(error)) from error
        raise
    _verify_whisper(api, topic_id, post)


def _verify_whisper(api: DiscourseApi, topic_id: int, post: JsonObject) -> None:
    """Raise an error unless the response `post` describes a whisper."""
    if post.get("action") == "enqueued":
        # The review queue does not store the post type.
        raise UnexpectedEffectError(
            f"{api.http.host} queued the whisper in topic {topic_id} for approval, which would "
            f"publish it. Reject it at {api.base_url}/review, and exempt "
            f"${API_USERNAME_VARIABLE} from post approval."
        )
    _require_confirmation(api, post, "id")
    if post.get("post_type") != WHISPER_POST_TYPE:
        is_deleted = _try_delete_post(api, post["id"])
        cleanup_note = "It has been deleted." if is_deleted else "Delete it manually."
        raise UnexpectedEffectError(
            f"{api.http.host} published the whisper in topic {topic_id}. {cleanup_note}"
        )


def _require_confirmation(api: DiscourseApi, body: JsonObject, required_key: str) -> None:
    """Raise unless the 2xx response `body` has `required_key`. A proxy can return 200 too."""
    if not body.get(required_key):
        raise UnavailableError(
            f"{api.http.host} did not confirm the request: its response lacks {required_key!r}.",
            may_have_succeeded=True,
        )


def _try_delete_post(api: DiscourseApi, post_id: int) -> bool:
    try:
        # The deletion must proceed even if a recipient has opted out in the meantime.
        with api.http.use_precondition(None):
            api.send_mutation("DELETE", f"/posts/{post_id}.json")
    except ThreadwiseError:
        return False
    return True


def _is_sanctioned(profile: JsonObject) -> bool:
    return bool(profile.get("suspended_till") or profile.get("silenced_till"))


def _check_key_scopes(api: DiscourseApi, method: str) -> DiagnosticResult:
    body = api.fetch_optional_json("/session/scopes.json", "scopes")
    if body is None:
        return DiagnosticResult(
            None, "The site does not report the key's scopes. Acting needs the global scope."
        )
    scopes = body["scopes"]
    has_global_scope = not scopes
    can_create_posts = any(
        (scope["resource"], scope["action"]) == ("topics", "write")
        and not scope.get("allowed_parameters")
        for scope in scopes
    )
    if has_global_scope or (can_create_posts and method != "assign"):
        return DiagnosticResult(True, "The key may write.")
    return DiagnosticResult(
        False,
        f"The scopes of ${API_KEY_VARIABLE} do not allow {method}. "
        "Use a key with the global scope.",
    )
