"""Reaches a mirror in S3. The swap is a conditional write, which not every server honours."""

import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from obstore import exceptions
from obstore.store import S3Store

from kstore.core.model.errors import InputError, RemoteError
from kstore.core.model.limits import KIB, MIB
from kstore.core.storage.head import HEAD, MAX_HEAD_BYTES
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
from kstore.core.sync.transports.s3_access import client_options, s3_access

if TYPE_CHECKING:
    from obstore import GetOptions, PutMode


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
