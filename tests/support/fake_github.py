"""A fake GitHub API for one repository. A test compares `SCHEMA` with the published schema."""

import functools
import itertools
import math
import time

import graphql
import jwt

from tests.support.fake_server import FakeServer, format_iso_timestamp

TOKEN = "ghp_7c1d0e9b22f84a6b"
APP_ID = "318204"
INSTALLATION_ID = 77
TOKEN_LIFETIME_SECONDS = 3600
MAX_JWT_LIFETIME_SECONDS = 600
DEFAULT_TIME = 1.6e9
ACCEPTANCE_DELAY_SECONDS = 600
MAX_PAGE_SIZE = 100
QUESTIONS_CATEGORY = {"slug": "q-a", "name": "Q&A", "isAnswerable": True}
IDEAS_CATEGORY = {"slug": "ideas", "name": "Ideas", "isAnswerable": False}

SCHEMA = graphql.build_schema("""
    scalar URI
    scalar HTML
    scalar DateTime
    enum OrderDirection { ASC DESC }
    enum DiscussionOrderField { CREATED_AT UPDATED_AT }
    enum RepositoryPermission { ADMIN MAINTAIN WRITE TRIAGE READ }
    enum RepositoryInteractionLimit { COLLABORATORS_ONLY CONTRIBUTORS_ONLY EXISTING_USERS NO_LIMIT }
    input DiscussionOrder { field: DiscussionOrderField! direction: OrderDirection! }
    input AddDiscussionCommentInput { discussionId: ID! body: String! }
    interface Node { id: ID! }
    interface Actor { login: String! url: URI! }
    type User implements Actor { login: String! url: URI! databaseId: Int status: UserStatus }
    type Bot implements Actor { login: String! url: URI! databaseId: Int }
    type Mannequin implements Actor { login: String! url: URI! }
    type UserStatus { indicatesLimitedAvailability: Boolean! }
    type PageInfo { hasNextPage: Boolean! endCursor: String }
    type Label { name: String! }
    type LabelConnection { nodes: [Label] }
    type DiscussionCategory { slug: String! name: String! isAnswerable: Boolean! }
    type DiscussionCategoryConnection { nodes: [DiscussionCategory] }
    type DiscussionComment implements Node {
        id: ID! databaseId: Int url: URI! bodyHTML: HTML! createdAt: DateTime! deletedAt: DateTime
        author: Actor isMinimized: Boolean! upvoteCount: Int!
        replies(first: Int, after: String): DiscussionCommentConnection!
    }
    type DiscussionCommentConnection { pageInfo: PageInfo! nodes: [DiscussionComment] }
    type Discussion implements Node {
        id: ID! number: Int! url: URI! title: String! bodyHTML: HTML! createdAt: DateTime!
        updatedAt: DateTime! closed: Boolean! locked: Boolean! author: Actor
        category: DiscussionCategory! answer: DiscussionComment answerChosenAt: DateTime
        labels(first: Int, after: String): LabelConnection
        comments(first: Int, after: String): DiscussionCommentConnection!
    }
    type DiscussionConnection { totalCount: Int! pageInfo: PageInfo! nodes: [Discussion] }
    type RepositoryInteractionAbility { limit: RepositoryInteractionLimit! }
    type Repository {
        isPrivate: Boolean! isDisabled: Boolean! isLocked: Boolean! isArchived: Boolean!
        viewerPermission: RepositoryPermission interactionAbility: RepositoryInteractionAbility
        hasDiscussionsEnabled: Boolean! discussion(number: Int!): Discussion
        discussions(first: Int, after: String, orderBy: DiscussionOrder): DiscussionConnection!
        discussionCategories(first: Int, after: String): DiscussionCategoryConnection!
    }
    type RateLimit { limit: Int! remaining: Int! }
    type AddDiscussionCommentPayload { comment: DiscussionComment }
    type Query {
        repository(owner: String!, name: String!): Repository
        node(id: ID!): Node
        user(login: String!): User
        rateLimit: RateLimit
    }
    type Mutation {
        addDiscussionComment(input: AddDiscussionCommentInput!): AddDiscussionCommentPayload
    }
""")


class FakeGitHub(FakeServer):
    """The repository acme/widgets. Each post has its comments or replies under `children`."""

    def __init__(self):
        super().__init__()
        self.repository_url = f"{self.url}/acme/widgets"
        self.discussions = {}
        self.users = {}
        self.posted_comments = []  # The bodies that mutations have added.
        self.unresolvable_node_ids = set()  # Each is null in a list, with a NOT_FOUND error.
        self.response_headers = {}
        self.is_visible = True  # False for a private repository that the token cannot read.
        self.settings = dict.fromkeys(["isArchived", "isDisabled", "isLocked", "isPrivate"], False)
        self.settings["hasDiscussionsEnabled"] = True
        self.app_public_key = None
        self.app_permissions = {"discussions": "write", "metadata": "read"}
        self.is_app_installed = True
        self.can_token_write = True
        self.token_expiry_times = {TOKEN: math.inf}
        self._nodes = {}
        self._database_ids = itertools.count(5001)

    def create_user(self, login, type_name="User"):
        """Return the account `login`, which is added if it is new."""
        user = {
            "__typename": type_name,
            "login": login,
            "url": f"{self.url}/{login}",
            "databaseId": len(self.users) + 1,
        }
        return self.users.setdefault(login, user)

    def create_discussion(
        self,
        title,
        login="ann",
        text="Please help.",
        created_at=DEFAULT_TIME,
        number=None,
        labels=(),
        **fields,
    ):
        """Add a discussion, and return its number. A `login` of None is a deleted account."""
        number = number or max([0, *self.discussions]) + 1
        discussion = self._create_post("Discussion", "comments", login, text, created_at)
        discussion |= {
            "number": number,
            "title": title,
            "url": f"{self.repository_url}/discussions/{number}",
            "updatedAt": format_iso_timestamp(created_at),
            "closed": False,
            "locked": False,
            "category": QUESTIONS_CATEGORY,
            "labels": self._create_connection([{"name": label} for label in labels]),
            **fields,
        }
        self.discussions[number] = discussion
        return number

    def create_comment(
        self,
        number,
        login,
        text,
        created_at=DEFAULT_TIME + 60,
        parent=None,
        is_accepted=False,
        **fields,
    ):
        """Add a comment to a discussion, or a reply to the comment `parent`, and return it."""
        discussion = self.discussions[number]
        comment = self._create_post("DiscussionComment", "replies", login, text, created_at)
        comment |= {
            "url": f"{discussion['url']}#discussioncomment-{comment['databaseId']}",
            "isMinimized": False,
            "upvoteCount": 0,
            **fields,
        }
        (parent or discussion)["children"].append(comment)
        discussion["updatedAt"] = format_iso_timestamp(created_at)
        if is_accepted:
            discussion["answer"] = comment
            discussion["answerChosenAt"] = format_iso_timestamp(
                created_at + ACCEPTANCE_DELAY_SECONDS
            )
        return comment

    def build_response(self, request):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if request.path.startswith("/api/v3/"):
            return self._handle_app_request(request, token)
        if (request.method, request.path) != ("POST", "/api/graphql"):
            return 404, {"message": "Not Found"}
        if self.token_expiry_times.get(token, 0) <= time.time():
            return 401, {"message": "Bad credentials"}
        if request.json["query"].startswith("mutation") and not self._can_write(token):
            error = {"type": "FORBIDDEN", "message": "Resource not accessible by integration"}
            return 200, {"data": {"addDiscussionComment": None}, "errors": [error]}
        return 200, self._execute_query(request.json), self.response_headers

    def _create_post(self, type_name, connection_name, login, text, created_at):
        database_id = next(self._database_ids)
        children = []
        post = {
            "__typename": type_name,
            "id": f"N_{database_id}",
            "databaseId": database_id,
            "author": self.create_user(login) if login else None,
            "bodyHTML": text,
            "createdAt": format_iso_timestamp(created_at),
            "children": children,
            connection_name: self._create_connection(children),
        }
        self._nodes[post["id"]] = post
        return post

    def _create_connection(self, items):
        """Return a resolver for pages of `items`. As on GitHub, a cursor identifies an item."""

        def resolve_page(_, first, after=None):
            assert 1 <= first <= MAX_PAGE_SIZE
            start = [item["id"] for item in items].index(after) + 1 if after else 0
            page = items[start : start + first]
            page_info = {
                "hasNextPage": start + first < len(items),
                "endCursor": page[-1].get("id") if page else None,
            }
            nodes = [
                _create_not_found_error("node")
                if item.get("id") in self.unresolvable_node_ids
                else item
                for item in page
            ]
            return {"nodes": nodes, "pageInfo": page_info, "totalCount": len(items)}

        return resolve_page

    def _can_write(self, token):
        if token == TOKEN:
            return self.can_token_write
        return self.app_permissions.get("discussions") == "write"

    def _execute_query(self, body):
        root = {
            "repository": self._resolve_repository,
            "node": lambda _, id: self._nodes.get(id, _create_not_found_error("node")),
            "user": lambda _, login: self.users.get(login, _create_not_found_error("User")),
            "rateLimit": {"limit": 5000, "remaining": 4990},
            "addDiscussionComment": self._add_comment,
        }
        document = _parse_document(body["query"])
        result = graphql.execute(SCHEMA, document, root, variable_values=body["variables"])
        if not result.errors:
            return {"data": result.data}
        return {"data": result.data, "errors": list(map(_serialize_error, result.errors))}

    def _handle_app_request(self, request, token):
        """Serve the REST endpoints that authenticate with an App's JWT."""
        # Times are compared with `time.time`, which tests advance and PyJWT does not read.
        options = {"verify_exp": False, "verify_iat": False, "require": ["iat", "exp", "iss"]}
        try:
            claims = jwt.decode(token, self.app_public_key, ["RS256"], options, issuer=APP_ID)
        except jwt.InvalidTokenError:
            return 401, {"message": "A JSON web token could not be decoded"}
        now = time.time()
        if not claims["iat"] <= now < claims["exp"] <= now + MAX_JWT_LIFETIME_SECONDS:
            return 401, {"message": "The 'iat' or 'exp' claim is out of range"}
        route = f"{request.method} {request.path.removeprefix('/api/v3')}"
        if self.is_app_installed and route == "GET /repos/acme/widgets/installation":
            return 200, {"id": INSTALLATION_ID, "permissions": self.app_permissions}
        if route == f"POST /app/installations/{INSTALLATION_ID}/access_tokens":
            access_token = f"ghs_installation{next(self._database_ids)}"
            self.token_expiry_times[access_token] = now + TOKEN_LIFETIME_SECONDS
            return 201, {
                "token": access_token,
                "expires_at": format_iso_timestamp(now + TOKEN_LIFETIME_SECONDS),
                "permissions": self.app_permissions,
            }
        return 404, {"message": "Not Found"}

    def _resolve_repository(self, _, owner, name):
        if (owner, name) != ("acme", "widgets") or not self.is_visible:
            return _create_not_found_error("Repository")
        return self.settings | {
            "discussions": self._resolve_discussions,
            "discussion": self._resolve_discussion,
            "discussionCategories": self._create_connection([QUESTIONS_CATEGORY, IDEAS_CATEGORY]),
        }

    def _resolve_discussion(self, _, number):
        return self.discussions.get(number, _create_not_found_error("Discussion"))

    def _resolve_discussions(self, resolve_info, orderBy, **page_arguments):
        sort_field = "createdAt" if orderBy["field"] == "CREATED_AT" else "updatedAt"
        discussions = sorted(
            self.discussions.values(),
            key=lambda discussion: discussion[sort_field],
            reverse=orderBy["direction"] == "DESC",
        )
        return self._create_connection(discussions)(resolve_info, **page_arguments)

    def _add_comment(self, _, input):
        number = self._nodes[input["discussionId"]]["number"]
        self.posted_comments.append(input["body"])
        return {"comment": self.create_comment(number, "maintainer", input["body"], time.time())}


@functools.cache
def _parse_document(query):
    document = graphql.parse(query)
    assert not graphql.validate(SCHEMA, document)
    return document


def _create_not_found_error(type_name):
    """Return an exception, which the executor turns into a null value and an error."""
    return LookupError(f"Could not resolve to a {type_name}.")


def _serialize_error(error):
    fields = {"message": error.message, "path": error.path}
    if isinstance(error.original_error, LookupError):
        fields["type"] = "NOT_FOUND"
    return fields
