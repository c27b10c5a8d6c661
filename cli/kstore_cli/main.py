"""Starts the `kstore` program."""

import gc
import sys

from kstore_cli.streams import discard_output, prepare_streams


def main() -> None:
    # Commands make many objects and few cycles. Looking for cycles while importing, working and
    # exiting would take a fifth of their time.
    gc.set_threshold(100_000)
    prepare_streams()
    from kstore_cli import output
    from kstore_cli.group import cli

    try:
        cli(prog_name="kstore", windows_expand_args=False)
    except OSError as error:
        # Such as a full disk under the help that click prints.
        discard_output()
        output.fail(str(error))
        sys.exit(3)
    finally:
        gc.freeze()
