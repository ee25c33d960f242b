"""Access tokens and browser sessions for the server."""

import secrets
import time
from typing import Literal, cast

from threadwise.errors import InputError, NotFoundError
from threadwise.services.directory import ForumDirectory
from threadwise.store import tokens
from threadwise.store.tokens import TokenOwner
from threadwise.timestamps import DAY_SECONDS

Role = Literal["read", "admin"]
SESSION_LIFETIME_SECONDS = 14 * DAY_SECONDS
SECRET_BYTES = 32


class AuthService:
    """Creates, verifies and revokes tokens and sessions."""

    def __init__(self, directory: ForumDirectory) -> None:
        self._directory = directory

    @property
    def is_required(self) -> bool:
        """Whether the server requires a token. It stays true after the last token is revoked."""
        return tokens.is_authentication_required(self._directory.store)

    def list_tokens(self) -> dict[str, str]:
        """Return the role of each token, by token name."""
        return tokens.get_roles_by_name(self._directory.store)

    def add_token(self, name: str, role: Role = "read") -> str:
        """Create a token and return its secret. Only the digest of the secret is stored."""
        store = self._directory.store
        secret = f"tw_{secrets.token_urlsafe(SECRET_BYTES)}"
        with store.begin_write():
            if name in self.list_tokens():
                raise InputError(
                    f"A token named {name!r} already exists. Revoke it, or choose another name."
                )
            tokens.add_token(store, secret, TokenOwner(name, role))
        return secret

    def revoke_token(self, name: str) -> None:
        """Delete the token `name` and the sessions that were created with it."""
        if not tokens.delete_token(self._directory.store, name):
            raise NotFoundError(f"There is no token named {name!r}.")

    def get_role(self, secret: str) -> Role | None:
        """Return the role of a token or session `secret`, or None if it is invalid."""
        owner = tokens.get_token_owner(self._directory.store, secret)
        return cast(Role, owner.role) if owner else None

    def create_session(self, token: str) -> str | None:
        """Return an expiring secret for a browser to store, or None if `token` is invalid."""
        store = self._directory.store
        # The first check keeps unauthenticated callers from taking the write lock.
        if not tokens.get_token_owner(store, token):
            return None
        with store.begin_write():
            owner = tokens.get_token_owner(store, token)
            if not owner:
                return None
            session_secret = secrets.token_urlsafe(SECRET_BYTES)
            expiry_time = time.time() + SESSION_LIFETIME_SECONDS
            tokens.add_token(store, session_secret, owner, expiry_time)
        return session_secret

    def delete_session(self, session_secret: str) -> None:
        """End the session with this secret."""
        tokens.delete_session(self._directory.store, session_secret)
