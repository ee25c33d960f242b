"""Checking a GitHub token's lifetime, rate limit and permission to comment."""

import os
from collections.abc import Iterator

from threadwise.connectors.github.api import GitHubApi
from threadwise.connectors.github.auth import APP_ID_VARIABLE, PRIVATE_KEY_VARIABLE, TOKEN_VARIABLE
from threadwise.connectors.github.queries import RATE_LIMIT_QUERY, WRITE_RESTRICTIONS_QUERY
from threadwise.connectors.http import RefusedError
from threadwise.connectors.results import DiagnosticResult

INSTALLATION_TOKEN_PREFIX = "ghs_"
READ_ONLY_STATES = {"isArchived": "archived", "isDisabled": "disabled", "isLocked": "locked"}
WRITE_SCOPES = {"repo", "public_repo"}


def check_token(api: GitHubApi) -> Iterator[DiagnosticResult]:
    """Report the remaining rate limit, and a token that will expire without renewal."""
    rate_limit = api.send_query(RATE_LIMIT_QUERY, {})["rateLimit"]
    if rate_limit:
        yield DiagnosticResult(
            True, f"{rate_limit['remaining']} of this hour's {rate_limit['limit']} points remain."
        )
    if api.token_provider.secret_value.startswith(INSTALLATION_TOKEN_PREFIX):
        # An Actions job's token has the same prefix, and lasts as long as the job.
        yield DiagnosticResult(
            None if os.environ.get("GITHUB_ACTIONS") else False,
            f"${TOKEN_VARIABLE} is an installation token, which expires and cannot be renewed. "
            f"For an App, set ${APP_ID_VARIABLE} and ${PRIVATE_KEY_VARIABLE} instead.",
        )


def check_write_restrictions(api: GitHubApi) -> Iterator[DiagnosticResult]:
    """Yield a result for each state of the repository that blocks comments."""
    # Not every token may read `interactionAbility`, which is then null.
    data = api.send_query(
        WRITE_RESTRICTIONS_QUERY, api.repository_variables, allow_forbidden_fields=True
    )
    repository = data["repository"]
    if not repository:
        raise RefusedError(f"${api.token_provider.variable} may not read {api.site}.")
    for field_name, state in READ_ONLY_STATES.items():
        if repository[field_name]:
            yield DiagnosticResult(False, f"The repository is {state}, so nobody can comment.")
    limit = (repository["interactionAbility"] or {}).get("limit", "NO_LIMIT")
    # `viewerPermission` is null for an App, and READ for a user who is not a collaborator.
    if limit != "NO_LIMIT" and repository["viewerPermission"] == "READ":
        yield DiagnosticResult(
            False if limit == "COLLABORATORS_ONLY" else None,
            f"The repository limits interactions to {limit}. Give the token's user write access.",
        )


def check_write_permission(api: GitHubApi) -> DiagnosticResult:
    """Check an App's permissions, or a classic token's scopes as of the latest query."""
    permissions = api.token_provider.get_token(api.http).permissions
    if permissions is not None:
        can_comment = permissions.get("discussions") == "write"
        advice = "Give the App Discussions: read and write, and approve it for the installation."
    elif api.oauth_scopes is not None:
        scopes = api.oauth_scopes.replace(",", " ").split()
        can_comment = not WRITE_SCOPES.isdisjoint(scopes)
        advice = "Give it the `public_repo` or `repo` scope."
    else:
        return DiagnosticResult(
            None,
            "GitHub does not report this token's permissions. "
            "It needs Discussions: read and write.",
        )
    if can_comment:
        return DiagnosticResult(True, "The token may comment.")
    return DiagnosticResult(False, f"The token may not comment. {advice}")
