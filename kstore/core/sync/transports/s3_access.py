"""Finds S3 and the credentials for it, in the `AWS_*` variables and in botocore's profiles."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kstore.core.model.errors import InputError
from kstore.core.model.progress import warn
from kstore.core.storage.files import system_errors
from kstore.core.sync.results import quoted
from kstore.core.sync.transports.base import (
    NetworkSettings,
)

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Config, S3Credential


_CREDENTIAL_VARIABLES = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)
"""obstore understands these sets. Given a part of one, it would ask for an instance's role."""
_PROFILE_FILES = {
    "AWS_CONFIG_FILE": "~/.aws/config",
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
}
_ENDPOINT = r"https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:]+\])(:(?P<port>[0-9]{1,5}))?(/[\w.~/-]*)?"
_LONGEST_REQUEST = "15m"
_CREDENTIALS_LAST = timedelta(minutes=9)
"""botocore renews credentials that have less than ten minutes left."""

Credentials = Callable[[], "S3Credential"]


class S3Access(NamedTuple):
    config: "S3Config"
    credentials: Credentials | None


class _Profile(NamedTuple):
    endpoint: str | None = None
    region: str | None = None
    credentials: Credentials | None = None


def s3_access(settings: NetworkSettings) -> S3Access:
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        _refuse_control_characters(variable, settings.first(variable))
    has_credentials = any(all(map(settings.first, names)) for names in _CREDENTIAL_VARIABLES)
    profile = _profile(settings, has_credentials)
    config: S3Config = {"conditional_put": "etag"}
    endpoint = settings.first("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    if endpoint := endpoint or profile.endpoint:
        parts = re.fullmatch(_ENDPOINT, endpoint, re.ASCII)
        if parts is None or int(parts["port"] or 0) > 65535:
            raise InputError("the S3 endpoint must be an http:// or https:// URL without a user")
        config["endpoint"] = endpoint.rstrip("/")
    if region := settings.first("AWS_REGION", "AWS_DEFAULT_REGION") or profile.region:
        if not re.fullmatch("[A-Za-z0-9_-]+", region):
            raise InputError("the AWS region has characters that no region's name has")
        config["region"] = region
    wants_role = (settings.first("AWS_EC2_METADATA_DISABLED") or "").lower() == "false"
    if not (has_credentials or profile.credentials or wants_role):
        # Away from EC2, asking for an instance's role only hangs, and a public bucket needs none.
        config["skip_signature"] = True
    return S3Access(config, profile.credentials)


def client_options(config: "S3Config", settings: NetworkSettings) -> "ClientConfig":
    silence = f"{round(settings.timeout * 1000)}ms"
    options: ClientConfig = {
        "allow_http": config.get("endpoint", "").startswith("http://"),
        "connect_timeout": silence,
        "read_timeout": silence,
        "timeout": _LONGEST_REQUEST,
    }
    if (ca_file := settings.first("AWS_CA_BUNDLE")) and not options["allow_http"]:
        with system_errors(ca_file):
            options["root_certificate"] = Path(ca_file).read_bytes()
    return options


def _refuse_control_characters(name: str, value: str | None) -> None:
    """A line end that was pasted with a key cannot go into a header, and obstore panics at it."""
    if value and not value.isprintable():
        raise InputError(f"{name} has a line end or another control character in it")


def _profile(settings: NetworkSettings, has_credentials: bool) -> _Profile:
    """Loads botocore, which is slow, only where there is something for it to read."""
    paths = (settings.first(name) or default for name, default in _PROFILE_FILES.items())
    files = [path for path in paths if os.path.isfile(os.path.expanduser(path))]  # noqa: PTH111, PTH113
    leading = [] if has_credentials else [names[0] for names in _CREDENTIAL_VARIABLES]
    variables = list(filter(settings.first, ["AWS_PROFILE", *leading]))
    if not files and not variables:
        return _Profile()
    if find_spec("botocore"):
        with _botocore_errors():
            return _read_profile(settings, has_credentials)
    message = f"{quoted([*variables, *files][0])} needs botocore to be read: pip install botocore"
    if variables or not has_credentials:
        raise InputError(message)
    warn(f"{message}. Only the AWS_* variables are used.")
    return _Profile()


def _read_profile(settings: NetworkSettings, has_credentials: bool) -> _Profile:
    from botocore.configprovider import ConfiguredEndpointProvider
    from botocore.session import Session

    session = Session()
    # Left alone, both of these may ask for the instance's metadata.
    session.set_config_variable("defaults_mode", "legacy")
    session.get_component("credential_provider").remove("iam-role")
    chosen = session.get_scoped_config()
    endpoint = ConfiguredEndpointProvider(session.full_config, chosen, "s3", {}).provide()
    found = None if has_credentials else session.get_credentials()
    if found is None:
        if not has_credentials and "sso_session" in chosen:
            raise InputError(
                "the AWS profile has sso_session, but no account or role to go with it"
            )
        return _Profile(endpoint, chosen.get("region"))

    def credentials() -> "S3Credential":
        with _botocore_errors():
            keys = found.get_frozen_credentials()
        for value in (keys.access_key, keys.secret_key, keys.token):
            _refuse_control_characters("a key of the AWS profile", value)
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + _CREDENTIALS_LAST,
        }

    # A role that cannot be assumed is reported here, rather than from inside a request.
    credentials()
    return _Profile(endpoint, chosen.get("region"), credentials)


@contextmanager
def _botocore_errors() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError, OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"the AWS settings cannot be used: {quoted(error)}; check AWS_PROFILE and its files"
        ) from None
