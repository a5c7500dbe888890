"""The part of GitHub's REST API that `ilfate ci` uses, on loopback, with a second server as its storage."""

import io
import json
import re
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN, REPOSITORY, OWN_ID, FORK_ID = "ghs_mock0token", "acme/shop", 1, 2
BOT = {"login": "github-actions[bot]", "type": "Bot"}


@contextmanager
def serving(answer):
    """Yield the address of a server for which `answer(method, url, headers, body)` gives each response."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content, *headers = answer(self.command, urlsplit(self.path), self.headers, body)
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for header in (*headers, ("Content-Length", len(data))):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST = do_PATCH = respond

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


class GitHub:
    def __init__(self):
        self.parents, self.artifacts, self.comments = {}, [], []
        self.head, self.user, self.storage_address = None, BOT, None
        self.requests, self.storage_headers = [], []
        self.faults = {}
        """For a pattern of `METHOD path`, the responses to give first."""

    def upload(self, name, folder, sha, *, branch="main", event="push", repository=OWN_ID, expired=False):
        """What actions/upload-artifact does."""
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w") as archive:
            for file in folder.iterdir():
                archive.write(file, file.name)
        number = len(self.artifacts)
        run = {"id": number, "repository_id": OWN_ID, "head_repository_id": repository}
        run |= {"head_branch": branch, "head_sha": sha}
        listed = {"id": number, "name": name, "expired": expired, "workflow_run": run}
        self.artifacts.append({"listed": listed, "event": event, "zip": data.getvalue()})

    def storage(self, method, url, headers, body):
        self.storage_headers.append(str(headers))
        return 200, self.artifacts[int(url.path[1:])]["zip"]

    def api(self, method, url, headers, body):
        query = dict(parse_qsl(url.query))
        request = f"{method} {url.path.removeprefix('/api/v3/').removeprefix(f'repos/{REPOSITORY}/')}"
        self.requests.append(request)
        if headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"message": "Bad credentials"}
        for pattern, responses in self.faults.items():
            if responses and re.fullmatch(pattern, request):
                return responses.pop(0)
        text = json.loads(body)["body"] if body else ""
        if len(text) > 65536:
            return 422, {"message": "Body is too long"}
        return self._route(request.replace("/", " ").split(), query, text)

    def _route(self, words, query, text):
        size = min(int(query.get("per_page", 30)), 100)
        page = slice((start := (int(query.get("page", 1)) - 1) * size), start + size)
        match words:
            case ["GET", "actions", "artifacts"]:
                named = [each["listed"] for each in self.artifacts if each["listed"]["name"] == query["name"]]
                return 200, {"total_count": len(named), "artifacts": named[::-1][page]}
            case ["GET", "actions", "artifacts", number, "zip"]:
                return 302, b"", ("Location", f"{self.storage_address}/{number}?signature=x")
            case ["GET", "actions", "runs", number]:
                return 200, {"event": self.artifacts[int(number)]["event"]}
            case ["GET", "git", "commits", sha]:
                return 200, self._commit(sha)
            case ["GET", "commits"]:
                line = [query["sha"]]
                for sha in line:
                    line += self.parents.get(sha, ())
                return 200, [self._commit(sha) for sha in line[page]]
            case ["GET", "pulls", "7"]:
                base = {"ref": "main", "sha": "0"}
                return 200, {"number": 7, "base": base, "head": {"ref": "topic", "sha": self.head}}
            case ["GET", "issues", "7", "comments"]:
                return 200, self.comments[page]
            case ["POST", "issues", "7", "comments"]:
                self.comments.append({"id": len(self.comments), "body": text, "user": self.user})
                return 201, self.comments[-1]
            case ["PATCH", "issues", "comments", number]:
                self.comments[int(number)]["body"] = text
                return 200, self.comments[int(number)]
            case ["GET", "user"]:
                return (403, {"message": "Resource not accessible"}) if self.user is BOT else (200, self.user)
        return 404, {"message": "Not Found"}

    def _commit(self, sha):
        return {"sha": sha, "parents": [{"sha": parent} for parent in self.parents.get(sha, ())]}
