"""Reads what the environment says about reaching mirrors, once, when a mirror is opened."""

import os
from collections.abc import Mapping

from kstore.model.errors import InputError, abridge

_DEFAULT_TIMEOUT_SECONDS = 20.0
_LONGEST_TIMEOUT_SECONDS = 86_400


class NetworkSettings:
    def __init__(self, token: str | None = None) -> None:
        self.environment: Mapping[str, str] = dict(os.environ)
        self.token = token
        """The caller may give a token for `kstore serve`."""

    def first(self, *variables: str) -> str | None:
        """Returns the value of the first of these variables that is set and not empty."""
        return next(filter(None, map(self.environment.get, variables)), None)

    @property
    def timeout(self) -> float:
        """A peer may stay silent for this many seconds."""
        text = self.first("KSTORE_TIMEOUT")
        try:
            seconds = float(text or _DEFAULT_TIMEOUT_SECONDS)
        except ValueError:
            seconds = 0
        if not 0 < seconds <= _LONGEST_TIMEOUT_SECONDS:
            raise InputError(
                f"KSTORE_TIMEOUT is {abridge(text or '')!r}; give a number of seconds, up to a day"
            )
        return seconds
