"""Reaches a mirror in S3. The swap is a conditional write, which not every server honours."""

import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from obstore import exceptions
from obstore.store import S3Store

from kstore.core.model.errors import InputError, RemoteError
from kstore.core.model.limits import KIB, MIB
from kstore.core.storage.files import system_errors
from kstore.core.storage.folder import HEAD, MAX_HEAD_BYTES
from kstore.core.storage.packs import PACKS, PackRef
from kstore.core.sync.results import BadPackError, UnreachableError, quoted
from kstore.core.sync.transports.base import (
    Content,
    HeadFile,
    ListedFile,
    NetworkSettings,
    Pace,
    ReadOnlyError,
    WritableTransport,
    capped,
    checked_path,
    pause,
)

if TYPE_CHECKING:
    from obstore import GetOptions, PutMode
    from obstore.store import ClientConfig, S3Config, S3Credential


_PART_BYTES = 8 * MIB
_RETRIES = 4
_RACERS = 4
_RACES = 3
_ABSENT = (FileNotFoundError, exceptions.NotFoundError)
_DENIED = (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError)
_WRONG_REGION = "redirect without LOCATION|AuthorizationHeaderMalformed|IllegalLocationConstraint"


class S3Transport(WritableTransport):
    def __init__(self, url: str, bucket: str, prefix: str, settings: NetworkSettings) -> None:
        super().__init__(url)
        self._name, self._settings, self._timeout = bucket, settings, settings.timeout
        self._config, credentials = s3_access(settings)
        self.endpoint = self._config.get("endpoint", "")
        try:
            self._bucket = S3Store(
                bucket,
                prefix=prefix or None,
                config=self._config,
                client_options=client_options(self._config, settings),
                credential_provider=credentials,
                retry_config={
                    "max_retries": _RETRIES,
                    "retry_timeout": timedelta(seconds=self._timeout),
                },
            )
        except (exceptions.BaseError, ValueError) as error:
            raise InputError(f"{url}: {_reason(error)}; check the AWS_* settings") from None

    def read_head(self) -> HeadFile | None:
        with self._errors(HEAD), suppress(*_ABSENT):
            return HeadFile(*self._get(HEAD, {}, MAX_HEAD_BYTES))
        return None

    def read_range(self, pack: PackRef, offset: int, length: int) -> bytes:
        with self._errors(pack.path):
            try:
                data, _ = self._get(pack.path, {"range": (offset, offset + length)}, length)
            except exceptions.PermissionDeniedError as error:
                # Whoever may not list the bucket is told this of a pack that was merged away.
                raise BadPackError(
                    f"{pack.path} is missing, or may not be read ({_reason(error)})"
                ) from None
            except (exceptions.BaseError, FileNotFoundError) as error:
                if isinstance(error, _ABSENT) or "InvalidRange" in str(error):
                    raise BadPackError(f"{pack.path} is missing or cut short") from None
                raise
        return data[:length]

    def read_file(self, path: str, limit: int) -> bytes | None:
        with self._errors(path), suppress(*_ABSENT, exceptions.PermissionDeniedError):
            return self._get(checked_path(path), {}, limit)[0]
        return None

    def probe(self) -> None:
        key = f"probe-{os.urandom(8).hex()}"
        with self._errors("a test of conditional writes", ReadOnlyError):
            try:
                can_swap = self._can_swap(key)
            finally:
                with suppress(exceptions.BaseError, OSError):
                    self._bucket.delete(key)
        if not can_swap:
            raise RemoteError(
                f"{self.url}: the server ignores conditional writes (If-Match, If-None-Match), so "
                "two pushes at once could lose data; nothing was pushed. Use a server that honours "
                "them, or put `kstore serve` in front of a folder"
            )

    def has_packs(self) -> bool:
        with self._errors(PACKS):
            return any(self._bucket.list(PACKS, chunk_size=1))

    def write_pack(self, pack: PackRef, content: Content) -> None:
        with self._errors(pack.path, ReadOnlyError):
            if pack.size <= _PART_BYTES:
                self._bucket.put(pack.path, b"".join(content()), use_multipart=False)
            else:
                self._bucket.put(pack.path, content(), chunk_size=_PART_BYTES, max_concurrency=4)

    def swap_head(self, expected: HeadFile | None, data: bytes) -> bool:
        with self._errors(HEAD, ReadOnlyError):
            return self._put_if(HEAD, expected and expected.version, data)

    def write_file(self, path: str, data: bytes) -> None:
        from mimetypes import guess_type

        # A bucket that is served as a site shows a page only if it is marked as one.
        kind = {"Content-Type": guess_type(path)[0] or "application/octet-stream"}
        with self._errors(path, ReadOnlyError):
            self._bucket.put(checked_path(path), data, attributes=kind, use_multipart=False)

    def swap_file(self, path: str, expected: bytes, data: bytes) -> bool:
        present, version = b"", None
        with self._errors(path, ReadOnlyError):
            with suppress(*_ABSENT, exceptions.PermissionDeniedError):
                present, version = self._get(checked_path(path), {}, len(expected))
            return present == expected and self._put_if(path, version, data)

    def remove_file(self, path: str) -> None:
        with self._errors(path, ReadOnlyError), suppress(*_ABSENT):
            self._bucket.delete(checked_path(path))

    def list_files(self, folder: str) -> list[ListedFile]:
        with self._errors(folder), suppress(exceptions.PermissionDeniedError):
            try:
                found = self._bucket.list_with_delimiter(folder or None)["objects"]
            except exceptions.GenericError as error:
                if "AccessDenied" not in str(error):
                    raise
                found = []
            return [
                ListedFile(f["path"].rpartition("/")[2], f["size"], f["last_modified"].timestamp())
                for f in found
            ]
        return []

    def _get(self, key: str, options: "GetOptions", limit: int) -> tuple[bytes, str]:
        pace = Pace(self._timeout)

        def exchange() -> tuple[bytes, str]:
            result = self._bucket.get(key, options=options)
            version = result.meta["e_tag"] or ""
            chunks = map(bytes, result.stream(min_chunk_size=16 * KIB))
            return b"".join(capped(pace.metered(chunks), limit)), version

        data, version = pace.run(exchange)
        self.received += len(data)
        return data, version

    def _put_if(self, key: str, version: str | None, data: bytes) -> bool:
        """Writes if the key has this version, or for None is absent."""
        mode: PutMode = "create" if version is None else {"e_tag": version}
        attempt, deadline = 0, time.monotonic() + self._timeout
        while True:
            try:
                self._bucket.put(key, data, mode=mode, use_multipart=False)
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                return False
            except exceptions.GenericError:
                # MinIO drops a connection after refusing a write, and obstore does not retry.
                attempt += 1
                if attempt > _RETRIES or time.monotonic() > deadline:
                    raise
                pause(attempt)
            else:
                return True

    def _can_swap(self, key: str) -> bool:
        """Of writers who race to create a key, and then to replace it, exactly one must win."""
        version: str | None = None
        with ThreadPoolExecutor(_RACERS) as racers:
            for _ in range(_RACES):
                race = [
                    racers.submit(self._put_if, key, version, os.urandom(16))
                    for _ in range(_RACERS)
                ]
                # A winner whose answer was lost counts as a loser, so the key itself is asked.
                wins = sum(racer.result() for racer in race)
                latest = self._get(key, {}, 16)[1]
                if wins > 1 or latest in ("", version):
                    return False
                version = latest
        return True

    @contextmanager
    def _errors(self, place: str, denial: type[RemoteError] = RemoteError) -> Iterator[None]:
        start = f"{self.url}: {place}"
        try:
            yield
        except _DENIED as error:
            advice = (
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or for an "
                "instance's role AWS_EC2_METADATA_DISABLED=false"
                if self._config.get("skip_signature")
                else "check the AWS credentials and the bucket's policy"
            )
            if place == HEAD and denial is RemoteError and "AccessDenied" in str(error):
                advice += ". Without s3:ListBucket, this is also the answer where no mirror is"
            raise denial(f"{start}: {_reason(error)}; {advice}") from None
        except _ABSENT as error:
            raise RemoteError(f"{start}: {_reason(error)}") from None
        except (exceptions.BaseError, OSError, ValueError) as error:
            if re.search(_WRONG_REGION, str(error)) and (region := self._true_region(error)):
                raise RemoteError(
                    f"{self.url}: the bucket is in the region {region}; set AWS_REGION={region}"
                ) from None
            raise UnreachableError(f"{start}: {_reason(error)}") from None

    def _true_region(self, error: Exception) -> str | None:
        """Reads it from the error, or else from a header that S3 sends to anyone who asks."""
        from kstore.core.sync.transports.http_client import HttpClient, Request

        ours = self._config.get("region", "us-east-1")
        if named := re.search("<Region>([A-Za-z0-9_-]{1,40})<", str(error)):
            return named[1] if named[1] != ours else None
        server = self.endpoint or f"https://s3.{ours}.amazonaws.com"
        with suppress(RemoteError), closing(HttpClient(self._settings)) as client:
            reply = client.send(Request("HEAD", f"{server}/{self._name}", {}))
            region = reply.headers.get("x-amz-bucket-region", "")
            if region != ours and re.fullmatch("[A-Za-z0-9_-]{1,40}", region):
                return region
        return None


def _reason(error: Exception) -> str:
    """Picks out S3's own code and message. The rest of its answer can repeat a session token."""
    text = str(error)
    # obstore has no class for a time-out, and names one only in the details of its message.
    if isinstance(error, TimeoutError) or "kind: Timeout," in text:
        return "timed out (see KSTORE_TIMEOUT)"
    fields = re.findall("<(?:Code|Message)>([^<]*)<", text)[:2]
    if not fields:
        fields = [
            text.partition("\n")[0].rpartition(" - ")[2],
            *re.findall('message: "(.*)"', text),
        ]
    return quoted(": ".join(fields))


# Finds S3 and the credentials for it, in the `AWS_*` variables and in botocore's profiles.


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
    import logging

    logging.getLogger("kstore").warning("%s. Only the AWS_* variables are used.", message)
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
