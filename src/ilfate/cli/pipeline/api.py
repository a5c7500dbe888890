"""GitHub's REST API, at the address that the runner gives. Only that address ever gets the token."""

import re
import time
from collections.abc import Iterator
from http import HTTPStatus
from http.client import HTTPException, HTTPMessage
from itertools import count
from typing import IO, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

import msgspec

from ilfate.base.errors import InputError
from ilfate.base.version import __version__

_T = TypeVar("_T")

_PAGE, _MOST_PAGES = 100, 100
_MOST_BYTES = 512 << 20
_TIMEOUT_SECONDS = 60
_RETRY_SECONDS = (1, 4)
_AGAIN = "run the job again"
_PERMISSIONS = "give the job the permissions contents: read, actions: read and pull-requests: write"


class RefusedError(InputError):
    """The token may not do this, or may not know that the thing exists."""


def _is_private(url: str) -> bool:
    """Whether nobody on the way can read what is sent there."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    is_local = parts.scheme == "http" and parts.hostname in ("127.0.0.1", "::1", "localhost")
    return is_local or (parts.scheme == "https" and bool(parts.hostname))


class _Redirects(HTTPRedirectHandler):
    def redirect_request(
        self, req: Request, fp: IO[bytes], code: int, msg: str, headers: HTTPMessage, newurl: str
    ) -> Request | None:
        # urllib would turn a write into a read, which would seem to have worked.
        if req.get_method() != "GET" or not _is_private(newurl):
            return None
        return super().redirect_request(req, fp, code, msg, headers, newurl)


class Api:
    def __init__(self, address: str, token: str) -> None:
        if not _is_private(address):
            raise InputError("GITHUB_API_URL", "not an https address", "leave it as the runner sets it")
        if not re.fullmatch("[!-~]+", token):
            raise InputError("GITHUB_TOKEN", "not set to a token", "set it to ${{ github.token }}")
        self._address, self._token = address.rstrip("/"), token
        self._opener = build_opener(_Redirects)

    def get(self, path: str, kind: type[_T], **query: object) -> _T:
        data = self.send("GET", f"{path}?{urlencode(query)}" if query else path)
        try:
            return msgspec.json.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(f"GET {path}", f"not an answer of GitHub's ({error})", _AGAIN) from error

    def each(self, path: str, kind: type[_T], within: str | None = None, **query: object) -> Iterator[_T]:
        """Yield the items of a paged list, which is the answer itself or its field `within`."""
        items = list[kind]  # type: ignore[valid-type]
        shape: type = msgspec.defstruct("Page", [(within, items)]) if within else items
        for page in count(1):
            if page > _MOST_PAGES:
                raise InputError(f"GET {path}", f"more than {_MOST_PAGES} pages", "delete the old ones")
            answer: list[_T] = self.get(path, shape, **query, per_page=_PAGE, page=page)
            found = getattr(answer, within) if within else answer
            yield from found
            if len(found) < _PAGE:
                return

    def send(self, method: str, path: str, body: object = None) -> bytes:
        """A read that fails in passing is tried again. A write is not, since it may have been done."""
        label, waits = f"{method} {path.partition('?')[0]}", list(_RETRY_SECONDS * (method == "GET"))
        while True:
            try:
                return self._once(method, path, body, label)
            except HTTPError as error:
                error.close()
                cause = f"GitHub answered with status {error.code}"
                if error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                    if error.headers.get("x-ratelimit-remaining") == "0":
                        raise InputError(label, "the API's rate limit is used up", _AGAIN) from error
                    raise RefusedError(label, cause, _PERMISSIONS) from error
                if error.code < HTTPStatus.INTERNAL_SERVER_ERROR or not waits:
                    raise InputError(label, cause, _AGAIN) from error
            except (OSError, HTTPException, ValueError) as error:
                if not waits:
                    raise InputError(label, f"no answer from GitHub ({error})", _AGAIN) from error
            time.sleep(waits.pop(0))

    def _once(self, method: str, path: str, body: object, label: str) -> bytes:
        headers = {"Accept": "application/vnd.github+json", "User-Agent": f"ilfate/{__version__}"}
        data = None if body is None else msgspec.json.encode(body)
        request = Request(f"{self._address}/{path}", data, headers, method=method)
        if data:
            request.add_header("Content-Type", "application/json")
        # An artifact is fetched from a storage host that the API redirects to.
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
            answer: bytes = response.read(_MOST_BYTES + 1)
        if len(answer) > _MOST_BYTES:
            raise InputError(label, f"larger than {_MOST_BYTES >> 20} MB", "delete that artifact")
        return answer
