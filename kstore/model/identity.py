"""Finds the bytes that a manifest's digest covers."""


def identity_bytes(stored: bytes) -> bytes:
    """Returns `JCS({apiVersion, kind, spec})`, cut out of a valid manifest's canonical bytes.

    Canonical order puts `metadata` between `kind` and `spec`. Neither marker can occur earlier:
    a quote inside text is escaped, and no member of `metadata` named `spec` holds an object.
    """
    start = stored.index(b',"metadata":{')
    return stored[:start] + stored[stored.index(b',"spec":{', start) :]
