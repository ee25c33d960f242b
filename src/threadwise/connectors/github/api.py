"""Requests to the GraphQL API of GitHub, for one repository."""

from http import HTTPStatus
from urllib.parse import urlsplit

from threadwise.connectors.github.auth import create_token_provider, raise_if_rate_limited
from threadwise.connectors.github.queries import DISCUSSION_LIST_QUERY
from threadwise.connectors.http import (
    HttpClient,
    RefusedError,
    Response,
    UnavailableError,
    call_with_retries,
)
from threadwise.connectors.interface import SetupError, SiteNotPublicError
from threadwise.connectors.results import ALL_CATEGORIES, Connection
from threadwise.sources.github import GraphQLNode

# This also keeps the one second between mutations that GitHub requires.
DEFAULT_REQUESTS_PER_MINUTE = 60
# A page costs 8 points, and 26,000 of the 500,000 nodes that a query may request.
DISCUSSIONS_PER_PAGE = 25
PERMISSION_ERROR_TYPES = {"FORBIDDEN", "INSUFFICIENT_SCOPES"}
INPUT_ERROR_TYPES = {"NOT_FOUND", "UNPROCESSABLE"}


def get_graphql_url(repository_url: str) -> str:
    """Return the API endpoint. GitHub Enterprise Server has it on the repository's host."""
    url = urlsplit(repository_url)
    if url.netloc == "github.com" or url.netloc.endswith(".ghe.com"):
        return f"https://api.{url.netloc}/graphql"
    return f"{url.scheme}://{url.netloc}/api/graphql"


def get_rest_api_url(graphql_url: str) -> str:
    """Return the root of the REST API, which is /api/v3 on GitHub Enterprise Server."""
    api_url = graphql_url.removesuffix("/graphql")
    return f"{api_url}/v3" if urlsplit(api_url).path else api_url


class GitHubApi:
    """A GraphQL client for the repository of `connection`, with the environment's credentials."""

    def __init__(self, connection: Connection) -> None:
        self.site = connection.address.partition("://")[2].lower()
        _, owner, name = self.site.split("/")
        self.repository_variables = {"owner": owner, "name": name}
        self._allows_private = ALL_CATEGORIES in connection.restricted
        self._graphql_url = get_graphql_url(connection.address)
        self._page_size = DISCUSSIONS_PER_PAGE
        rest_api_url = get_rest_api_url(self._graphql_url)
        self.token_provider = create_token_provider(rest_api_url, f"{owner}/{name}")
        self.oauth_scopes: str | None = None  # From the latest response. Classic tokens only.
        self.http = HttpClient(
            self._graphql_url,
            per_minute=connection.per_minute or DEFAULT_REQUESTS_PER_MINUTE,
            secrets=[self.token_provider.secret_value],
        )

    def query_repository(self, query: str, **variables: object) -> GraphQLNode:
        """Return the `repository` field of `query`. Raises unless its discussions may be read."""
        data = self.send_query(query, self.repository_variables | variables)
        repository: GraphQLNode | None = data["repository"]
        if not repository:
            variable = self.token_provider.variable
            message = f"There is no repository {self.site}, or ${variable} may not read it."
            if self._allows_private:
                raise RefusedError(message)
            # Every valid token can read a public repository.
            raise SiteNotPublicError(message, is_confirmed=False)
        if repository["isPrivate"] and not self._allows_private:
            raise SiteNotPublicError(
                f"{self.site} is private, and every user of this forum would see its posts. To "
                f"read it anyway, run `threadwise sync --include-restricted '{ALL_CATEGORIES}'`.",
                is_confirmed=True,
            )
        if not repository["hasDiscussionsEnabled"]:
            raise RefusedError(f"Discussions are disabled in {self.site}.")
        return repository

    def send_query(
        self, query: str, variables: GraphQLNode, *, allow_forbidden_fields: bool = False
    ) -> GraphQLNode:
        """Return the complete `data` of `query`, in which only the requested object can be null.

        With `allow_forbidden_fields`, a field that the token may not read is null too.
        """

        def fetch_data() -> GraphQLNode:
            is_paged = query == DISCUSSION_LIST_QUERY
            page_variables = {"first": self._page_size} if is_paged else {}
            try:
                response = self._post_document(query, variables | page_variables)
                return self._extract_query_data(response, allow_forbidden_fields)
            except UnavailableError as error:
                if is_paged and error.may_have_succeeded:
                    # GitHub aborts a query after ten seconds.
                    self._page_size = max(1, self._page_size // 2)
                raise

        return call_with_retries(fetch_data)

    def send_mutation(self, mutation: str, variables: GraphQLNode) -> GraphQLNode:
        """Return the `data` of `mutation`. It is retried only if it certainly had no effect."""
        response = call_with_retries(
            lambda: self._post_document(mutation, variables), is_idempotent=False
        )
        error_types = _get_error_types(response)
        data: GraphQLNode | None = response.json.get("data")
        if response.ok and data and not error_types:
            return data
        message = self.http.describe_error(response)
        if not response.ok and not response.json:
            raise UnavailableError(f"{message} A proxy or firewall may be blocking the request.")
        if not response.ok or error_types & PERMISSION_ERROR_TYPES:
            raise SetupError(f"{message} {self._get_credentials_hint()}")
        if error_types & INPUT_ERROR_TYPES:
            raise RefusedError(message)
        raise UnavailableError(message, may_have_succeeded=True)

    def _post_document(self, document: str, variables: GraphQLNode) -> Response:
        """Make one attempt, and renew a rejected token. Raises if GitHub reports a rate limit."""
        body = {"query": document, "variables": variables}
        response = self._post_with_token(body)
        if response.status == HTTPStatus.UNAUTHORIZED and self.token_provider.discard_token():
            response = self._post_with_token(body)
        self.oauth_scopes = response.headers.get("x-oauth-scopes")
        if not response.ok or _get_error_types(response):
            raise_if_rate_limited(response, self.http.describe_error(response))
        return response

    def _post_with_token(self, body: GraphQLNode) -> Response:
        # The token is fetched for each attempt, since it can expire during a rate-limit delay.
        token = self.token_provider.get_token(self.http)
        headers = {"Authorization": f"Bearer {token.value}"}
        return self.http.send("POST", self._graphql_url, json=body, headers=headers)

    def _extract_query_data(self, response: Response, allow_forbidden_fields: bool) -> GraphQLNode:
        """Return `data`, or raise. Errors can have status 200, and come with partial data."""
        data: GraphQLNode | None = response.json.get("data")
        error_types = _get_error_types(response)
        if data and _is_requested_object_null(data):
            # NOT_FOUND for any other node means partial data, which would delete stored posts.
            error_types.discard("NOT_FOUND")
        if allow_forbidden_fields:
            error_types.discard("FORBIDDEN")
        if response.ok and data and not error_types:
            return data
        message = self.http.describe_error(response)
        if not response.ok or error_types & {*PERMISSION_ERROR_TYPES, "UNPROCESSABLE"}:
            raise RefusedError(f"{message} {self._get_credentials_hint()}")
        raise UnavailableError(message, may_have_succeeded=True)

    def _get_credentials_hint(self) -> str:
        return f"Check the URL, and ${self.token_provider.variable} and its permissions."


def _get_error_types(response: Response) -> set[str | None]:
    return {error.get("type") for error in response.json.get("errors") or []}


def _is_requested_object_null(data: GraphQLNode) -> bool:
    match data:
        case {"repository": None | {"discussion": None}} | {"node": None} | {"user": None}:
            return True
    return False
