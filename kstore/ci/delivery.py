"""Delivers a job's report: to the step summary, and as a comment on the pull request."""

from pathlib import Path

import attrs

from kstore.ci.hosts import CiHost
from kstore.ci.options import CiOptions
from kstore.ci.report import CiReport, comment_marker, report_markdown
from kstore.model.errors import InputError, RemoteError


def deliver(report: CiReport, host: CiHost, token: str, options: CiOptions) -> CiReport:
    """What cannot be delivered becomes a warning, since a fork's token may not comment."""
    job = options.get("suite"), options.get("variant")
    text, warnings, commented = report_markdown(report, *job), [], False
    try:
        if host.summary_file is not None:
            _append(host.summary_file, text)
    except OSError as error:
        warnings.append(f"the step summary was not written: {error.strerror}")
    if host.api and host.pull_request and options.get("comment", True):
        from kstore.ci.comments import write_comment

        try:
            write_comment(host.api, token, host.pull_request, comment_marker(report, *job), text)
            commented = True
        except (RemoteError, InputError) as error:
            warnings.append(f"no comment was written: {error}")
    return attrs.evolve(report, commented=commented, warnings=(*report.warnings, *warnings))


def _append(summary_file: Path, text: str) -> None:
    with summary_file.open("a", encoding="utf-8", newline="") as file:
        file.write(f"\n{text}\n")
