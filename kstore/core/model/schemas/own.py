"""Defines the specs of the `kstore/v1` kinds, and the file that `submit` writes."""

from kstore.core.model.schemas.fields import (
    BOOL,
    DIGEST,
    INSTANT,
    NAME,
    NUMBER,
    SLUG,
    URL,
    at_least_one_of,
    either,
    exactly_one_of,
    list_of,
    map_of,
    matching,
    one_of,
    record,
    text,
)

_PARAMETER = either("a number, true, false or up to 1,000 characters", text(1000), NUMBER, BOOL)

_NAMED_WORKLOAD = record(
    {
        "suite?": text(500),
        "name": text(2000),
        "parameters?": map_of(text(200), _PARAMETER),
        "better": one_of("lower", "higher", "unknown"),
    }
)

_CONFIG = map_of(
    text(200),
    either("a number, true, false, null or text", text(200), NUMBER, BOOL, {"type": "null"}),
)

_CANDIDATE_REVISION = record({"source": record({"contentDigest": DIGEST}), "config": _CONFIG})

_SOURCE_REVISION = record(
    {
        "project": text(200),
        "commit?": matching("[0-9a-f]{7,64}", "a commit: 7 to 64 lower-case hex digits"),
        "version?": text(200),
        "repository?": URL,
        "variant?": text(200),
        "config?": _CONFIG,
    },
    at_least_one_of("commit", "version"),
)

_DATA_SOURCE = record(
    {
        "slug": SLUG,
        "name": text(200),
        "kind?": text(100),
        "url?": text(2000),
        "attribution?": text(2000),
        "license?": text(2000),
        "terms?": text(10000),
        "verified?": text(100),
    }
)

SUBMISSION_FORMAT = "kstore-submission/1"
SUBMISSION = record(
    {
        "format": one_of(SUBMISSION_FORMAT),
        "name": NAME,
        "author?": text(200),
        "license?": text(200),
        "language?": text(200),
        "like": DIGEST,
        "submittedAt": INSTANT,
        "config?": _CONFIG,
        "fileName?": text(200),
        "source?": list_of({"type": "string"}),
        "sourceBase64?": {"type": "string"},
    },
    exactly_one_of("source", "sourceBase64"),
)

SPECS = {
    "CandidateRevision": _CANDIDATE_REVISION,
    "DataSource": _DATA_SOURCE,
    "NamedWorkload": _NAMED_WORKLOAD,
    "SourceRevision": _SOURCE_REVISION,
}
