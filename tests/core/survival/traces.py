"""Looks for a text in files as someone with the disk would: raw, and in every zstd frame."""

from contextlib import suppress

import zstandard


def files_holding(folder, text):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if any(text.encode() in data for data in _readings(path))]


def _readings(path):
    data, position = path.read_bytes(), -1
    yield data
    while (position := data.find(zstandard.FRAME_HEADER, position + 1)) >= 0:
        with suppress(zstandard.ZstdError):
            yield zstandard.ZstdDecompressor().decompressobj().decompress(data[position:])
