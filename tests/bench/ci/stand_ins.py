"""The comment APIs of GitHub and GitLab, as their references describe them, on loopback."""

import json
import re
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from tests.core.sync.hosts import hosting

WRITES, READS = "a-dummy-token-that-comments", "a-dummy-token-of-a-fork"


class CommentHost:
    """A subclass gives the routes and the shapes of one host."""

    def __init__(self):
        self.comments, self.pulls, self.pages_builds = [], [], 0

    @contextmanager
    def running(self):
        with hosting(self._respond) as self.server:
            yield self

    @property
    def bodies(self):
        return [comment["body"] for comment in self.comments]

    def add(self, body, author):
        self.comments.append({"id": len(self.comments) + 1, "body": body, self.field: author})
        return self.comments[-1]

    def _respond(self, handler):
        status, answer, *headers = self._answer(handler, self.token(handler.headers))
        handler.reply(status, json.dumps(answer).encode(), *headers)

    def _answer(self, handler, token):
        target = urlsplit(handler.path)
        route, edited = (handler.command, target.path), re.fullmatch(self.one, target.path)
        if token not in (WRITES, READS):
            return 401, {"message": f"Bad credentials: {token}"}
        if route == ("GET", "/user"):
            return self.user
        if route == ("GET", self.all):
            query = {name: int(values[0]) for name, values in parse_qs(target.query).items()}
            size, page = min(query.get("per_page", 20), 100), query.get("page", 1)
            more = {"Link": '<more>; rel="next"'} if self.comments[size * page :] else {}
            return 200, self.comments[size * (page - 1) : size * page], more
        if route == ("GET", "/repos/acme/codec/pulls"):
            (label,) = parse_qs(target.query)["head"]
            return 200, [pull for pull in self.pulls if pull["head"]["label"] == label]
        if route == ("POST", "/repos/acme/codec/pages/builds"):
            self.pages_builds += 1
            return 201, {"status": "queued"}
        body = json.loads(handler.body)["body"]
        if token == READS:
            return 403, {"message": f"Resource not accessible by {token}"}
        if len(body) > 65_536:
            return 422, {"message": "Body is too long"}
        if route == ("POST", self.all):
            return 201, self.add(body, self.own)
        if handler.command == self.edit and edited:
            self.comments[int(edited[1]) - 1]["body"] = body
            return 200, {}
        return 404, {"message": "Not Found"}


class GitHub(CommentHost):
    all, one = "/repos/acme/codec/issues/7/comments", r"/repos/acme/codec/issues/comments/(\d+)"
    edit, field, user = "PATCH", "user", (403, {"message": "Resource not accessible"})

    def __init__(self):
        super().__init__()
        self.own, self.stranger = {"id": 1, "type": "Bot"}, {"id": 2, "type": "User"}

    def token(self, headers):
        return headers.get("Authorization", "").removeprefix("Bearer ")

    def variables(self, job, folder):
        repository = {"full_name": "acme/codec", "default_branch": "main"}
        event = {"repository": repository, "before": job.base}
        found = {"GITHUB_EVENT_NAME": "push", "GITHUB_REF_NAME": job.branch}
        if job.head:
            source = {"full_name": "someone/codec"} if job.is_fork else repository
            event["pull_request"] = {
                "number": 7,
                "head": {"sha": job.head, "ref": job.branch, "repo": source},
                "base": {"sha": job.base, "ref": job.target},
            }
            found = {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_REF_NAME": "7/merge"}
            found |= {"GITHUB_HEAD_REF": job.branch, "GITHUB_BASE_REF": job.target}
        (folder / "event.json").write_text(json.dumps(event), encoding="utf-8")
        return found | {
            "GITHUB_ACTIONS": "true",
            "GITHUB_SHA": job.commit,
            "GITHUB_RUN_ID": str(int(job.commit[:8], 16)),
            "GITHUB_RUN_ATTEMPT": str(job.attempt),
            "GITHUB_JOB": "benchmark",
            "GITHUB_REPOSITORY": "acme/codec",
            "GITHUB_API_URL": self.server.url,
            "GITHUB_EVENT_PATH": str(folder / "event.json"),
            "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
            "GITHUB_TOKEN": READS if job.is_fork else WRITES,
            "RUNNER_OS": "Linux",
            "RUNNER_ARCH": "X64",
        }


class GitLab(CommentHost):
    all, one = "/projects/5/merge_requests/7/notes", r"/projects/5/merge_requests/7/notes/(\d+)"
    edit, field, user = "PUT", "author", (200, {"id": 1})

    def __init__(self):
        super().__init__()
        self.own, self.stranger = {"id": 1}, {"id": 2}

    def token(self, headers):
        return headers.get("PRIVATE-TOKEN")

    def variables(self, job, folder):
        request = {
            "IID": "7",
            "PROJECT_ID": "5",
            "SOURCE_PROJECT_ID": "5",
            "SOURCE_BRANCH_NAME": job.branch,
            "SOURCE_BRANCH_SHA": job.head,
            "TARGET_BRANCH_NAME": job.target,
            "DIFF_BASE_SHA": job.base,
        }
        return {
            **{f"CI_MERGE_REQUEST_{name}": value for name, value in request.items() if job.head},
            "GITLAB_CI": "true",
            "CI_API_V4_URL": self.server.url,
            "CI_PROJECT_ID": "5",
            "CI_DEFAULT_BRANCH": "main",
            "CI_COMMIT_SHA": job.commit,
            "CI_PIPELINE_ID": str(int(job.commit[:8], 16)),
            "CI_JOB_ID": str(int(job.commit[:8], 16) + job.attempt),
            "CI_JOB_NAME": "benchmark",
            "CI_COMMIT_REF_NAME": job.branch,
            "CI_RUNNER_EXECUTABLE_ARCH": "linux/amd64",
            "GITLAB_TOKEN": WRITES,
        }
