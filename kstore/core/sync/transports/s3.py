"""Parses the address of a mirror in S3. Naming one needs no extra package, but reaching it does."""

import re

from kstore.core.model.errors import InputError
from kstore.core.sync.results import quoted
from kstore.core.sync.transports.base import NetworkSettings, Transport, plain_url


def normal_address(text: str) -> str:
    return plain_url(text, "give S3's settings in the AWS_* variables")


def connect(address: str, settings: NetworkSettings) -> Transport:
    bucket, _, prefix = address.removeprefix("s3://").partition("/")
    if not re.fullmatch("[A-Za-z0-9._-]+", bucket):
        raise InputError(f"{quoted(address)}: that is not the name of a bucket")
    try:
        from kstore.core.sync.transports.s3_bucket import S3Transport
    except ImportError:
        raise InputError("s3:// needs the `s3` extra: pip install obstore botocore") from None
    return S3Transport(address, bucket, prefix, settings)
