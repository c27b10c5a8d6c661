"""Lists the questions that a store answers without changing, and what each of them takes.

The command line, the HTTP API and the MCP tools all make their arguments from this table, and all
call the `Store` method of the question's name. An option that names a file, a folder or a remote
does not belong here, since whoever can reach a server can set these.
"""

from typing import Literal, NamedTuple


class Option(NamedTuple):
    """A keyword of a `Store` method, which is also a flag and a parameter of the same name."""

    name: str
    help: str
    takes: Literal["flag", "text", "texts", "count"] = "text"
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    is_required: bool = False


class Question(NamedTuple):
    """A read-only command."""

    name: str
    description: str
    returns: tuple[str, ...]
    """The public names of the types that an answer, or each row of a list, can have."""
    is_list: bool = False
    revs: tuple[Option, ...] = ()
    """The positional arguments that name something in the store."""
    terms: Option | None = None
    options: tuple[Option, ...] = ()


def _rev(name: str, help: str) -> Option:
    return Option(name, help, is_required=True)


_RUN = _rev("rev", "A run: its digest or the first digits of that, a ref, or its name.")
_GROUP = _rev("rev", "A group: any run in it, its comparison key or the start of that, or a ref.")
_TERMS = Option(
    "terms",
    "Terms that must all match: plain words, op:rmsnorm, gpu:B200, arch:hopper, dtype:bf16, "
    "shape:2048x4096, m=128, m>=1024, lang:triton, license:mit, model:llama2-70b, "
    "ttft_ms:p99<=500, latency:<1ms, evidence:verified, status:failed, since:2026-07-01, "
    "project:NAME, revision:ID, or not: before any of them.",
    "texts",
)
LEVELS = ("reported", "reproducible", "verified", "replicated")
_WHERE = Option("where", "Only serving runs within this bound.", "texts", "BOUND")
THRESHOLD = Option(
    "threshold", "The least change that matters. 100% is twice as slow.", "texts", "[PATTERN=]N%"
)
BETTER = Option("better", "The direction.", "texts", "[PATTERN=]lower|higher")

_ALL = (
    Question(
        "best",
        "Finds the best run for an operation or a model, its sizes, a dtype and a GPU. Each row "
        "is the leader of one group of comparable runs, and rows are not ranked against each "
        "other. If nothing fits exactly, the rows are near fits that say how they differ.",
        ("BestRow", "SweepRow"),
        is_list=True,
        terms=_TERMS._replace(is_required=True),
        options=(
            Option("near", "Near fits too, even if some groups fit exactly.", "flag"),
            _WHERE,
            Option("over", "The leader at each measured value of this axis.", metavar="AXIS"),
        ),
    ),
    Question(
        "query",
        "Lists the runs that match all terms, newest first, including those that lost or failed.",
        ("RunRow",),
        is_list=True,
        terms=_TERMS,
    ),
    Question(
        "log",
        "Lists runs or records, newest first: those of a group, or those that match the terms.",
        ("RunRow", "RecordRow"),
        is_list=True,
        revs=(_GROUP._replace(is_required=False),),
        terms=_TERMS,
        options=(Option("records", "Only runs that were their group's best.", "flag"),),
    ),
    Question(
        "rank",
        "Lists the leaderboard of a group of comparable runs, best first, and then the runs that "
        "cannot rank, with their reasons.",
        ("RunRow",),
        is_list=True,
        revs=(_GROUP,),
        options=(
            Option("require", "Rank only runs of at least this level.", choices=LEVELS),
            Option("metric", "Which metric ranks a serving group.", metavar="NAME[:STATISTIC]"),
            _WHERE,
            Option("pareto", "Only the serving runs that no other run beats.", "flag"),
        ),
    ),
    Question(
        "score",
        "Sums up each contender's wins and speed-ups over the groups that match the terms.",
        ("Standing",),
        is_list=True,
        terms=_TERMS,
        options=(
            Option("baseline", "A revision or a contender to measure against.", metavar="REV"),
        ),
    ),
    Question(
        "show",
        "Tells what the store knows about a run, a group or any other object: its manifest, its "
        "rank, its evidence, and the licence of its code with a link to it.",
        ("Dossier",),
        revs=(_rev("rev", "A digest or its first digits, a ref, a name, or a comparison key."),),
    ),
    Question(
        "source",
        "Gives the source code that a run measured. If the store lacks it, the error has the "
        "run's link to it.",
        ("SourceText",),
        revs=(_RUN,),
    ),
    Question(
        "diff",
        "Lists the fields in which two manifests differ. For two runs it also gives the ratio of "
        "the right value to the left, or why they cannot be compared.",
        ("Diff", "SourceDiff"),
        revs=(_RUN._replace(name="left"), _RUN._replace(name="right")),
        options=(Option("source", "A unified diff of two runs' sources instead.", "flag"),),
    ),
    Question(
        "verify",
        "Checks a run's digests and signatures back to a trusted key, and explains its evidence "
        "level. Nothing is measured again.",
        ("RunVerification",),
        revs=(_RUN,),
        options=(Option("require", "Fail if the run is below this level.", choices=LEVELS),),
    ),
    Question(
        "history",
        "Follows benchmarks over a project's revisions, and finds where their level changed.",
        ("Series",),
        is_list=True,
        terms=_TERMS._replace(help="Names of benchmarks, or terms such as metric:latency."),
        options=(
            Option("project", "Only this project.", metavar="NAME"),
            Option("branch", "Follow this branch instead of the default one.", metavar="NAME"),
            THRESHOLD._replace(help="The least change to mark."),
        ),
    ),
    Question(
        "compare",
        "Judges each benchmark of a stored revision against a base, allowing for noise. The rows "
        "start with the worst.",
        ("Comparison",),
        revs=(
            Option("base", "A revision. By default, the nearest one before the head."),
            _rev("head", "A revision: a commit or its prefix, a version, a ref or a branch."),
        ),
        options=(
            Option("base_branch", "Where to look for the base and its history.", metavar="NAME"),
            THRESHOLD,
            BETTER,
            Option("project", "Whose revisions these are.", metavar="NAME"),
            Option("testbed", "Only this testbed.", metavar="NAME"),
        ),
    ),
    Question(
        "refs",
        "Lists the named refs, and then the refs of groups.",
        ("Ref",),
        is_list=True,
        revs=(Option("rev", "The start of the names to list."),),
    ),
    Question("status", "Counts what the store holds.", ("Status",)),
)
QUESTIONS = {question.name: question for question in _ALL}
