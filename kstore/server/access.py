"""Decides who may push, and how often anyone may ask."""

import re
import time
from collections.abc import Iterable
from hashlib import sha256
from hmac import compare_digest

from kstore.model.digests import DIGEST_PREFIX, digest_bytes
from kstore.model.errors import InputError

_SHORTEST_TOKEN = 16
_BURST_SECONDS = 5
_MOST_CLIENTS = 10_000


class Tokens:
    """Keeps only hashes. A token is long and random, so a plain hash protects it."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._hashes = [_hash_of(token, number) for number, token in enumerate(tokens, 1)]

    def __bool__(self) -> bool:
        return bool(self._hashes)

    def accept(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        given = sha256(token.encode(errors="replace")).digest()
        return scheme.lower() == "bearer" and any(compare_digest(given, h) for h in self._hashes)


def _hash_of(token: str, number: int) -> bytes:
    if re.fullmatch(DIGEST_PREFIX + "[0-9a-f]{64}", token):
        return digest_bytes(token)
    if token.startswith(DIGEST_PREFIX) or not re.fullmatch(
        f"[!-+.-~-]{{{_SHORTEST_TOKEN},}}", token
    ):
        raise InputError(
            f"token {number} is neither sha256: and 64 hex digits, nor {_SHORTEST_TOKEN} or more "
            "ASCII characters without spaces or commas; `openssl rand -hex 32` makes one"
        )
    return sha256(token.encode()).digest()


class Rates:
    """Limits each client's rate of requests, and allows a burst of a few seconds' worth."""

    def __init__(self, a_second: float) -> None:
        self._a_second, self._burst = a_second, max(a_second * _BURST_SECONDS, 1)
        self._buckets: dict[str, tuple[float, float]] = {}

    def allow(self, client: str) -> bool:
        now = time.monotonic()
        left, then = self._buckets.pop(client, (self._burst, now))
        left = min(left + (now - then) * self._a_second, self._burst)
        if len(self._buckets) >= _MOST_CLIENTS:
            del self._buckets[next(iter(self._buckets))]
        self._buckets[client] = (left - 1 if left >= 1 else left), now
        return left >= 1
