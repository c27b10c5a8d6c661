"""Evens out how the standard streams differ between systems."""

import errno
import os
import sys
from io import TextIOWrapper

_INTERPRET_ESCAPES = 4


def is_closed_pipe(error: OSError) -> bool:
    """Tells whether a write failed because its reader has gone, which Windows reports as EINVAL."""
    return isinstance(error, BrokenPipeError) or (
        sys.platform == "win32" and error.errno == errno.EINVAL
    )


def is_windows_console(stream: TextIOWrapper) -> bool:
    """Tells whether a stream must be given text, since it would misread the bytes of UTF-8."""
    return sys.platform == "win32" and stream.isatty()


def prepare_text(stream: TextIOWrapper) -> None:
    """Makes a stream take any character, and on Windows behave as it does elsewhere."""
    stream.reconfigure(errors="backslashreplace")
    if sys.platform == "win32":
        if stream.isatty():
            import ctypes
            import msvcrt

            handle = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))
            mode = ctypes.c_ulong()
            if ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(mode)):
                ctypes.windll.kernel32.SetConsoleMode(handle, mode.value | _INTERPRET_ESCAPES)
        else:
            # A file or a CI log would otherwise get a legacy code page, and CRLF.
            encoding = None if os.environ.get("PYTHONIOENCODING") else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace", newline="\n")
