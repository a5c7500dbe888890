"""One run of a workflow: which commit it is compared with, that commit's baseline, and its comment."""

import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import Struct

from ilfate.base.errors import InputError
from ilfate.base.files import DiskFile
from ilfate.base.output import atomic_output
from ilfate.base.zips import zip_members
from ilfate.cli.pipeline.api import Api, RefusedError
from ilfate.cli.pipeline.steps import SIZES, WARNINGS

# These run the code of the branch itself. Any other event may be running a stranger's.
_TRUSTED_EVENTS = ("push", "schedule", "workflow_dispatch")
_BRANCHES = "refs/heads/"
_ANCESTORS = 100


class _Commit(Struct):
    sha: str
    parents: list["_Commit"] = []


class _Ref(Struct):
    ref: str
    sha: str


class _PullRequest(Struct):
    number: int
    base: _Ref
    head: _Ref


class _MergeGroup(Struct):
    base_ref: str
    base_sha: str


class _Repository(Struct):
    default_branch: str | None = None


class _Event(Struct):
    pull_request: _PullRequest | None = None
    merge_group: _MergeGroup | None = None
    repository: _Repository | None = None


class _Origin(Struct):
    id: int = 0
    repository_id: int | None = None
    head_repository_id: int | None = None
    head_branch: str | None = None
    head_sha: str = ""


class _Artifact(Struct):
    id: int
    name: str
    expired: bool
    workflow_run: _Origin | None = None


class _Run(Struct):
    event: str


class _User(Struct):
    login: str
    type: str = "User"


class _Comment(Struct):
    id: int
    body: str = ""
    user: _User | None = None


class Baseline(NamedTuple):
    folder: Path | None
    note: str
    is_exact: bool


def variable(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise InputError(name, "not set", "--github works only in GitHub Actions")
    return value


class WorkflowRun:
    def __init__(self) -> None:
        # The project's build is no business of the token's.
        self._api = Api(variable("GITHUB_API_URL"), os.environ.pop("GITHUB_TOKEN", "").strip())
        self._repo, self._sha = f"repos/{quote(variable('GITHUB_REPOSITORY'))}", variable("GITHUB_SHA")
        file, ref = DiskFile(variable("GITHUB_EVENT_PATH")), variable("GITHUB_REF")
        try:
            self._event = event = msgspec.json.decode(file.text(), type=_Event)
        except (msgspec.DecodeError, RecursionError) as error:
            remedy = "leave GITHUB_EVENT_PATH as the runner sets it"
            raise InputError(file.label, f"not an event of GitHub's ({error})", remedy) from error
        self.pull_request = event.pull_request
        self.commit = event.pull_request.head.sha if event.pull_request else self._sha
        self.writes_baseline = variable("GITHUB_EVENT_NAME") in _TRUSTED_EVENTS and ref.startswith(_BRANCHES)
        if event.pull_request:
            self._branch = event.pull_request.base.ref
        elif event.merge_group:
            self._branch = event.merge_group.base_ref.removeprefix(_BRANCHES)
        elif event.repository and event.repository.default_branch and not ref.startswith(_BRANCHES):
            self._branch = event.repository.default_branch
        else:
            self._branch = ref.removeprefix(_BRANCHES)

    def _ancestors(self) -> list[str]:
        """Return the commits to compare with, the best first."""
        pull, group = self.pull_request, self._event.merge_group
        start = pull.base.sha if pull else group.base_sha if group else None
        if not group:
            parents = self._api.get(f"{self._repo}/git/commits/{quote(self._sha)}", _Commit).parents
            # What is built is a trial merge, whose first parent may be newer than the event's base.
            if parents and (not pull or [each.sha for each in parents[1:]] == [pull.head.sha]):
                start = parents[0].sha
        if start is None:
            return []
        listed = self._api.get(f"{self._repo}/commits", list[_Commit], sha=start, per_page=_ANCESTORS)
        # The list also has the commits of merged branches, and is ordered by date.
        parent_of, line = {each.sha: each.parents[0].sha for each in listed if each.parents}, [start]
        while parent := parent_of.pop(line[-1], None):
            line.append(parent)
        return line

    def baseline(self, name: str, folder: Path) -> Baseline:
        """Fetch the nearest baseline that the base branch itself made."""
        found = [
            (artifact, origin)
            for artifact in self._api.each(
                f"{self._repo}/actions/artifacts", _Artifact, "artifacts", name=name
            )
            if artifact.name == name and (origin := artifact.workflow_run)
            # A fork can have a branch of the same name.
            if origin.head_branch == self._branch and origin.head_repository_id == origin.repository_id
            # A run that is repeated must not be compared with itself.
            if self.pull_request or origin.head_sha != self._sha
        ]
        live = [pair for pair in found if not pair[0].expired]
        distances = {sha: n for n, sha in enumerate(self._ancestors() if live else ())}
        live.sort(key=lambda pair: (distances.get(pair[1].head_sha, len(distances)), -pair[0].id))
        for artifact, origin in live:
            if self._api.get(f"{self._repo}/actions/runs/{origin.id}", _Run).event in _TRUSTED_EVENTS:
                self._download(artifact, folder)
                note = f"Commit {self.commit[:7]} is compared with {origin.head_sha[:7]} of {self._branch}."
                is_exact = distances.get(origin.head_sha) == 0
                if not is_exact:
                    note += " The commit that it builds on has no baseline, so some changes may be others'."
                return Baseline(folder, note, is_exact)
        state = "has only expired baselines" if found and not live else "has no baseline yet"
        note = f"{self._branch} {state}, so growth and new warnings are not checked."
        remedy = "This run makes one." if self.writes_baseline else "Its next run of this workflow makes one."
        return Baseline(None, f"The branch {note} {remedy}", is_exact=False)

    def _download(self, artifact: _Artifact, folder: Path) -> None:
        archive = folder / "artifact.zip"
        with atomic_output(archive) as file:
            file.write(self._api.send("GET", f"{self._repo}/actions/artifacts/{artifact.id}/zip"))
        label = f"the artifact {artifact.name} ({artifact.id})"
        members = {str(each.path): each for each in zip_members(DiskFile(archive, label))}
        if SIZES not in members:
            raise InputError(label, f"it holds no {SIZES}", "delete it, or give the action another name")
        for name in members.keys() & {SIZES, WARNINGS}:
            with atomic_output(folder / name) as file:
                file.writelines(members[name].buffer.chunks())

    def comment(self, name: str, text: str) -> None:
        """Write this build's one comment, unless the pull request has moved on to a newer commit."""
        if (pull := self.pull_request) is None:
            return
        if self._api.get(f"{self._repo}/pulls/{pull.number}", _PullRequest).head.sha != pull.head.sha:
            return
        marker, path = f"<!-- ilfate {name} -->", f"{self._repo}/issues/{pull.number}/comments"
        marked = (each for each in self._api.each(path, _Comment) if each.body.startswith(marker))
        body = {"body": f"{marker}\n{text}"}
        if own := next(filter(self._is_own, marked), None):
            self._api.send("PATCH", f"{self._repo}/issues/comments/{own.id}", body)
        else:
            self._api.send("POST", path, body)

    def _is_own(self, comment: _Comment) -> bool:
        """Anyone can paste the marker."""
        if comment.user is None or comment.user.type == "Bot":
            return comment.user is not None
        try:
            return self._api.get("user", _User).login == comment.user.login
        except RefusedError:
            # The token of a workflow or an app is no user's.
            return False
