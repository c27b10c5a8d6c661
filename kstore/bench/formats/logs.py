"""Takes out of a log what a terminal or a CI service put into it."""

import re
from collections import defaultdict

_ESCAPE = re.compile(
    r"\x1b\[8mha:[^\x1b\n]*"  # Jenkins hides notes of its own in the log.
    r"|\x1b[\]_][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)"
    r"|\x1b\[[0-9;?]{0,40}[A-Za-z]|\x1b\(B|[\0\ufeff]"
)
_CLOCK = r"[0-9]{2}:[0-9]{2}:[0-9]{2}"
_INSTANT = rf"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}T{_CLOCK}(?:\.[0-9]{{1,9}})?Z"
_GITLAB_CONTINUATION = re.compile(rf"\n{_INSTANT} [0-9a-f]{{2}}[OE]\+")
_GH_STAMP = re.compile(rf"\n([^\t\n]{{1,300}})\t([^\t\n]{{1,300}})\t{_INSTANT} ")
"""`gh run view --log` puts the job and the step before each line's time."""
_STAMP = re.compile(
    rf"{_GH_STAMP.pattern}"
    rf"|\n(?:{_INSTANT}(?: [0-9a-f]{{2}}[OE])?(?: |(?=\n))"  # GitHub and GitLab
    rf"|\[(?:[0-9-]{{10}}[T ])?{_CLOCK}[0-9.,:+Z-]{{0,16}}\](?: |(?=\n))"  # Jenkins
    rf"|{_CLOCK}(?:  ?|(?=\n)))"
)
_BUILDKIT_STEP = re.compile(r"\n#[0-9]+ \[[^\]\n]{1,200}\] RUN ")
_BUILDKIT_STAMP = re.compile(r"\n(#[0-9]+) [0-9]+\.[0-9]+(?: |(?=\n))")
# These are Jenkins' parallel branches, act's jobs and Docker Compose's services.
_JOB = re.compile(r"(?:\[[\w ./:=,()-]{1,80}\](?:   \|)?|[\w.-]{1,60}-[0-9]+ +\|)(?= |$)")


def without_colours(text: str) -> str:
    return _ESCAPE.sub("", text)


def without_time_stamps(text: str) -> str:
    """Indentation and blank lines stay. So does a job's name, which could be a benchmark's."""
    text = f"\n{text}\n"
    if re.search(r":[0-9]{2}:", text):
        text = _STAMP.sub("\n", _GITLAB_CONTINUATION.sub("", text))
    if _BUILDKIT_STEP.search(text):
        text = _BUILDKIT_STAMP.sub("\n", text)
    return text[1:-1]


def job_name(line: str) -> str | None:
    """Gives the start of the line, if that could be a name that a CI service put there."""
    found = _JOB.match(line)
    return found[0] if found else None


def starts_with_time_stamp(text: str) -> bool:
    return bool(_STAMP.match(f"\n{text[:1000]}\n") or _BUILDKIT_STEP.search(f"\n{text}"))


def steps(text: str) -> dict[str, str]:
    """Splits a log by the jobs and steps that its time stamps name, and gives each one's own text.

    Only `gh run view --log` and BuildKit name any, so other logs have none.
    """
    is_buildkit = "] RUN " in text and _BUILDKIT_STEP.search(_STAMP.sub("\n", f"\n{text}"))
    if not is_buildkit and not ("Z " in text and _GH_STAMP.search(f"\n{text}")):
        return {}
    lines = defaultdict(list)
    for line in text.split("\n"):
        job = _GH_STAMP.match(f"\n{line}")
        own = _STAMP.sub("\n", f"\n{line}\n")
        step = _BUILDKIT_STAMP.match(own) if is_buildkit else None
        names = (*(job.groups() if job else ()), *(step.groups() if step else ()))
        lines[" / ".join(names)].append(own[step.end() if step else 1 :])
    return {name: "".join(own) for name, own in lines.items()}
