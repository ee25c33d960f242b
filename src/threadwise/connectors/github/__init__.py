"""The connector for a repository's GitHub Discussions, through the GraphQL API."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from threadwise.connectors.github import diagnostics, queries
from threadwise.connectors.github.api import GitHubApi
from threadwise.connectors.http import RefusedError, UnavailableError
from threadwise.connectors.interface import (
    Connector,
    RecipientMode,
    ThreadReference,
    ThreadRefusedError,
)
from threadwise.connectors.messages import format_member_list
from threadwise.connectors.results import Connection, DiagnosticResult
from threadwise.errors import InputError
from threadwise.records import Thread
from threadwise.routing.results import Expert
from threadwise.sources.github import COMMENT_FOOTER, GraphQLNode, get_nodes, parse_discussion
from threadwise.sources.snapshot import ThreadSnapshot
from threadwise.timestamps import parse_timestamp

OLDEST_CREATED_FIRST = {"field": "CREATED_AT", "direction": "ASC"}
LATEST_UPDATED_FIRST = {"field": "UPDATED_AT", "direction": "DESC"}
MISSING_DISCUSSION_REASON = "deleted or transferred discussions"


class GitHubConnector(Connector):
    """Reads discussions as threads, and asks members by mentioning them in a comment."""

    methods: ClassVar[Mapping[str, RecipientMode]] = {"comment": "group"}
    secret_variable = "GITHUB_WEBHOOK_SECRET"
    signature_header = "X-Hub-Signature-256"

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._api = GitHubApi(connection)
        self.site = self._api.site
        self.http = self._api.http

    @staticmethod
    def get_base_path(path: str) -> str:
        match path.strip("/").split("/"):
            case [owner, name, *_] if owner != "orgs":
                return f"/{owner}/{name.removesuffix('.git')}"
        raise InputError(
            "Give the repository that contains the discussions: https://github.com/OWNER/NAME."
        )

    def list_threads(self, since: float | None) -> Iterator[ThreadSnapshot | ThreadReference]:
        order = OLDEST_CREATED_FIRST if since is None else LATEST_UPDATED_FIRST
        page_info = {"hasNextPage": True, "endCursor": None}
        while page_info["hasNextPage"]:
            repository = self._api.query_repository(
                queries.DISCUSSION_LIST_QUERY, after=page_info["endCursor"], order=order
            )
            page = repository["discussions"]
            page_info = page["pageInfo"]
            self.expected_thread_count = page["totalCount"] if since is None else None
            for discussion in get_nodes(page):
                if since is not None and parse_timestamp(discussion["updatedAt"]) < since:
                    return
                if _has_more_posts(discussion):
                    yield ThreadReference(str(discussion["number"]))
                else:
                    yield parse_discussion(discussion)

    def fetch_thread(self, thread_id: str) -> ThreadSnapshot:
        discussion = self._fetch_discussion(thread_id)
        if discussion is None:
            return ThreadSnapshot.from_exclusion(thread_id, MISSING_DISCUSSION_REASON)
        self._fetch_remaining_pages(discussion, "comments")
        for comment in get_nodes(discussion["comments"]):
            self._fetch_remaining_pages(comment, "replies")
        return parse_discussion(discussion)

    def list_categories(self) -> Mapping[str, Collection[str]]:
        repository = self._api.query_repository(queries.CATEGORIES_QUERY)
        categories = get_nodes(repository["discussionCategories"])
        return {category["slug"]: [category["name"]] for category in categories}

    @staticmethod
    def get_event_thread_id(event: dict[str, Any]) -> object:
        match event:
            case {"discussion": {"number": number}}:
                return number
        return None

    def can_notify(self, method: str, expert: Expert) -> bool:
        # Some tokens may not read a member's status, which must not exclude the member.
        data = self._api.send_query(
            queries.USER_QUERY, {"login": expert.name}, allow_forbidden_fields=True
        )
        user = data["user"] or {}
        is_busy = (user.get("status") or {}).get("indicatesLimitedAvailability")
        return str(user.get("databaseId")) == expert.user and not is_busy

    def send_request(self, method: str, thread: Thread, experts: Sequence[Expert]) -> None:
        discussion = self._fetch_comment_target(thread.id)
        member_list = format_member_list(experts, [f"@{expert.name}" for expert in experts])
        heading = "This question has no answer yet. These members may know one:"
        variables = {
            "id": discussion["id"],
            "body": f"{heading}\n\n{member_list}\n\n{COMMENT_FOOTER}",
        }
        data = self._api.send_mutation(queries.ADD_COMMENT_MUTATION, variables)
        if not (data.get("addDiscussionComment") or {}).get("comment"):
            raise UnavailableError(
                f"{self.http.host} did not return the new comment.", may_have_succeeded=True
            )

    def run_diagnostics(self, method: str | None) -> Iterator[DiagnosticResult]:
        category_count = len(self.list_categories())
        yield DiagnosticResult(
            True, f"The token can read {self.site}, which has {category_count} categories."
        )
        yield from diagnostics.check_token(self._api)
        if method:
            yield from self.check_permissions(method)

    def check_permissions(self, method: str) -> Iterator[DiagnosticResult]:
        yield from diagnostics.check_write_restrictions(self._api)
        yield diagnostics.check_write_permission(self._api)

    def _fetch_discussion(self, thread_id: str) -> GraphQLNode | None:
        if not thread_id.isdecimal():
            return None
        repository = self._api.query_repository(queries.DISCUSSION_QUERY, number=int(thread_id))
        discussion: GraphQLNode | None = repository["discussion"]
        return discussion

    def _fetch_comment_target(self, thread_id: str) -> GraphQLNode:
        """Return the discussion, or raise if it is missing or already has a request."""
        try:
            discussion = self._fetch_discussion(thread_id)
        except RefusedError as error:
            # A failed lookup says nothing about the question, which stays due.
            raise UnavailableError(str(error)) from error
        if discussion is None:
            raise ThreadRefusedError(f"Discussion {thread_id} no longer exists.")
        comments = get_nodes(discussion["comments"])
        if any(COMMENT_FOOTER in comment["bodyHTML"] for comment in comments):
            # Another copy of the forum directory posted it.
            raise ThreadRefusedError("The discussion already has a comment from threadwise.")
        return discussion

    def _fetch_remaining_pages(self, parent: GraphQLNode, connection_name: str) -> None:
        """Append the nodes of all later pages to `parent[connection_name]`."""
        query = queries.NEXT_PAGE_QUERIES[connection_name]
        nodes = get_nodes(parent[connection_name])
        page_info = parent[connection_name]["pageInfo"]
        while page_info["hasNextPage"]:
            variables = {"id": parent["id"], "after": page_info["endCursor"]}
            node = self._api.send_query(query, variables)["node"]
            if not node:
                raise UnavailableError("A discussion or comment was deleted while it was read.")
            nodes += get_nodes(node[connection_name])
            page_info = node[connection_name]["pageInfo"]
        parent[connection_name] = {"nodes": nodes, "pageInfo": page_info}


def _has_more_posts(discussion: GraphQLNode) -> bool:
    """Return whether the comments of `discussion`, or the replies to one, have another page."""
    comments = discussion["comments"]
    connections = [comments, *(comment["replies"] for comment in get_nodes(comments))]
    return any(connection["pageInfo"]["hasNextPage"] for connection in connections)
