"""The `serve` and `token` commands."""

from enum import StrEnum
from typing import Annotated

import typer

from threadwise.cli.options import ForumOption, JsonOption
from threadwise.cli.output import (
    configure_logging,
    print_json,
    print_notice,
    print_table,
    print_text,
)
from threadwise.cli.resources import open_forum

MAX_PORT = 65_535
MAX_WORKER_COUNT = 64
MIN_RETRAIN_INTERVAL_HOURS = 0.01
MAX_RETRAIN_INTERVAL_HOURS = 365 * 24

TokenNameArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="The name that identifies the token.")
]

app = typer.Typer()
token_app = typer.Typer(
    help="Add, list and revoke the server's access tokens.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.add_typer(token_app, name="token")


class RoleChoice(StrEnum):
    """The values of `--role`."""

    READ = "read"
    ADMIN = "admin"


@app.command("serve")
def serve_forum(
    port: Annotated[
        int,
        typer.Option(
            "--port", metavar="PORT", min=0, max=MAX_PORT, help="The port, or 0 for any free port."
        ),
    ] = 8000,
    host: Annotated[
        str,
        typer.Option(
            "--host",
            metavar="HOST",
            help="The address to listen on. A non-loopback address requires a token.",
        ),
    ] = "127.0.0.1",
    retrain_interval_hours: Annotated[
        float | None,
        typer.Option(
            "--retrain-every",
            metavar="HOURS",
            min=MIN_RETRAIN_INTERVAL_HOURS,
            max=MAX_RETRAIN_INTERVAL_HOURS,
            help="Retrain in the background at this interval.",
        ),
    ] = None,
    worker_count: Annotated[
        int | None,
        typer.Option(
            "--workers",
            metavar="N",
            min=0,
            max=MAX_WORKER_COUNT,
            help="The number of routing processes. Default: 2, or 0 on a single core.",
        ),
    ] = None,
    forum_directory: ForumOption = None,
) -> None:
    """Serve the HTTP API, the web pages and the webhooks."""
    from threadwise.web.server import run_server

    configure_logging()
    run_server(open_forum(forum_directory), host, port, retrain_interval_hours, worker_count)


@token_app.command("add")
def add_token(
    token_name: TokenNameArgument,
    role: Annotated[
        RoleChoice, typer.Option("--role", help="Only an admin token can make changes.")
    ] = RoleChoice.READ,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create a token, and print its secret.

    From then on, the API and the web pages require a token.
    """
    secret = open_forum(forum_directory).auth.add_token(token_name, role.value)
    if as_json:
        print_json({"name": token_name, "role": role, "token": secret})
        return
    print_notice(f"Created the {role} token {token_name}. Save it now: it cannot be shown again.")
    print_text(secret)


@token_app.command("list")
def list_tokens(forum_directory: ForumOption = None, as_json: JsonOption = False) -> None:
    """List the tokens' names and roles."""
    roles_by_name = open_forum(forum_directory).auth.list_tokens()
    if as_json:
        print_json(roles_by_name)
    else:
        print_table(["Name", "Role"], roles_by_name.items())


@token_app.command("revoke")
def revoke_token(token_name: TokenNameArgument, forum_directory: ForumOption = None) -> None:
    """Revoke a token immediately, and end its login sessions."""
    open_forum(forum_directory).auth.revoke_token(token_name)
    print_text(f"Revoked {token_name}.")
