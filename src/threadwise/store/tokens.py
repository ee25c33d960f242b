"""Access tokens and the sessions created with them. Only digests of the secrets are stored.

A session is a row with an expiry time, and with the name and role of its token.
"""

import time
from typing import NamedTuple

from threadwise.store import metadata
from threadwise.store.database import Store

AUTHENTICATION_REQUIRED_KEY = "locked"


class TokenOwner(NamedTuple):
    """The name and role of a token."""

    name: str
    role: str


def is_authentication_required(store: Store) -> bool:
    """Return whether a token was ever created."""
    return metadata.get_value(store, AUTHENTICATION_REQUIRED_KEY) is not None


def add_token(
    store: Store, secret: str, owner: TokenOwner, expiry_time: float | None = None
) -> None:
    """Store a token, or a session if `expiry_time` is set. Deletes expired sessions."""
    with store.begin_write() as connection:
        connection.execute("DELETE FROM tokens WHERE expires < ?", [time.time()])
        connection.execute(
            "INSERT INTO tokens VALUES (fingerprint(?), ?, ?, ?)",
            [secret, owner.name, owner.role, expiry_time],
        )
        metadata.set_value(store, AUTHENTICATION_REQUIRED_KEY, 1)


def get_token_owner(store: Store, secret: str) -> TokenOwner | None:
    """Return the owner of a token or session, or None if `secret` is unknown or expired."""
    query = """
        SELECT name, role FROM tokens
        WHERE digest = fingerprint(?) AND coalesce(expires > ?, TRUE)"""
    row = store.connection.execute(query, [secret, time.time()]).fetchone()
    return TokenOwner(*row) if row else None


def get_roles_by_name(store: Store) -> dict[str, str]:
    """Return the role of each token, ordered by token name."""
    query = "SELECT name, role FROM tokens WHERE expires IS NULL ORDER BY name"
    return dict(store.connection.execute(query))


def delete_token(store: Store, name: str) -> bool:
    """Delete the token `name` and its sessions. Returns whether the token existed."""
    with store.begin_write() as connection:
        return connection.execute("DELETE FROM tokens WHERE name = ?", [name]).rowcount > 0


def delete_session(store: Store, secret: str) -> None:
    """Delete the session with this `secret`. The secret of a token has no effect."""
    query = "DELETE FROM tokens WHERE digest = fingerprint(?) AND expires IS NOT NULL"
    with store.begin_write() as connection:
        connection.execute(query, [secret])
