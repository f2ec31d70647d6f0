"""Who may read the cache, and who may write it."""

import base64
import hmac
from collections.abc import Sequence
from enum import IntEnum


class Access(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


class Tokens:
    def __init__(self, write: Sequence[str], read: Sequence[str]) -> None:
        # Reading comes last, so that a token in both lists gets the lesser right.
        self._grants = [
            (token.encode(), access)
            for tokens, access in ((write, Access.WRITE), (read, Access.READ))
            for token in tokens
            if token
        ]

    def access(self, authorization: str) -> Access:
        """What an `Authorization` header allows."""
        offered = _token_in(authorization)
        granted = Access.NONE
        for token, access in self._grants:
            if hmac.compare_digest(offered, token):
                granted = access
        return granted


def _token_in(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    match scheme.lower():
        case "bearer":
            return value.strip().encode()
        case "basic":
            try:
                # Bazel uses the URL-safe alphabet. This decoder takes both.
                return base64.urlsafe_b64decode(value + "==").partition(b":")[2]
            except ValueError:
                return b""
    return b""
