"""A client that keeps to a service's limits, and tries again where that may help."""

import email.utils
import random
import re
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import NamedTuple

import httpx2
import tenacity

from querybench.models.services.keys import ServiceKeys
from querybench.support.errors import QuerybenchError
from querybench.support.ledger import Counts, Ledger
from querybench.support.secrets import masked, plain_address, revealed, without_keys
from querybench.versions import __version__

FIRST_PAUSE, LONGEST_PAUSE, LONGEST_WAIT = 0.05, 10, 3600
# Until a first answer, a fault is more likely the config's than the service's.
FIRST_TRIES, TRIES = 4, 8
REPLY_BYTES, BYTES_AN_IMAGE, QUOTED = 2**22, 2**20, 200
type Read[T] = Callable[[bytes, Mapping[str, str]], T]


class MalformedError(QuerybenchError):
    """A reply that is no answer."""


class RefusedError(QuerybenchError):
    """The service will not take this request, however often it is sent."""


class TooManyError(Exception):
    """The service may take these images in smaller requests."""


class Request(NamedTuple):
    """`untried` says that it has more images than any that has been answered."""

    body: bytes
    headers: dict[str, str]
    images: Counts
    reserve: int = 0
    untried: bool = False


class _SetbackError(Exception):
    """`status` is 0 if no reply came, and 200 for a malformed one. `wait` is its Retry-After."""

    def __init__(self, text: str, status: int = 0, wait: float = 0.0) -> None:
        super().__init__(text)
        self.status, self.wait, self.busy = status, wait, status in (429, 503)
        self.refusal = 400 <= status < 500 and status not in (408, 429)


class Transport:
    """Threads share it. Fewer requests go at once while the service is busy, as in TCP.

    `sent` counts this object's images. After a `fault` nothing is sent, until `resume`.
    """

    def __init__(self, keys: ServiceKeys, ledger: Ledger) -> None:
        self.keys, self.ledger, self.sent = keys, ledger, 0
        self.url: str = revealed(keys.url)
        self.address = plain_address(keys.url or "")
        self._given = {name: value.strip() for name, value in revealed(keys.headers).items()}
        for name, value in self._given.items():
            if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and re.fullmatch(r"[ -~]+", value)):
                raise QuerybenchError(f"the header {name!r} is empty, or not one line of ASCII")
        self._tls = httpx2.create_ssl_context()
        self._client = self._new_client()
        self._turn, self._room = threading.Lock(), threading.Condition()
        self._window, self._flying = float(keys.connections), 0
        self._stopped = threading.Event()
        self.resume()

    def resume(self) -> None:
        self.fault: Exception | None = None
        self._streak, self._last_failure, self._last_answer = 0, 0.0, 0.0
        self._stopped.clear()

    def stop(self, fault: Exception) -> None:
        self.fault = self.fault or fault
        self._stopped.set()

    def disconnect(self) -> None:
        """It connects again when it is used."""
        self._client.close()
        self._client = self._new_client()

    def _new_client(self) -> httpx2.Client:
        # uvicorn closes a connection that has been idle for five seconds.
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=4)
        own = {"User-Agent": f"querybench/{__version__}", "Accept-Encoding": "identity"}
        return httpx2.Client(
            headers=own, timeout=self.keys.timeout, limits=limits, verify=self._tls
        )

    def get[T](self, url: httpx2.URL, read: Read[T]) -> T | None:
        """Nothing if the service has no such page."""
        with suppress(RefusedError):
            return self._retrying("GET", url, Request(b"", {}, Counts()), read)
        return None

    def post[T](self, request: Request, read: Read[T]) -> T:
        return self._retrying("POST", self.url, request, read)

    def _retrying[T](
        self, method: str, url: httpx2.URL | str, request: Request, read: Read[T]
    ) -> T:
        images, first_failure = Counts(**vars(request.images) | {"requests": 1}), 0.0

        def attempt() -> T:
            nonlocal images
            with self._place(images, request.reserve):
                try:
                    found = self._once(method, url, request, read)
                except (_SetbackError, QuerybenchError) as fault:
                    if isinstance(fault.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                        self._refund(images)
                    else:
                        images = Counts(resent=images.sent, requests=1)
                    raise
            if images.sent:
                self._last_answer = time.monotonic()
            return found

        def goes_on(state: tenacity.RetryCallState) -> bool:
            nonlocal first_failure
            if not isinstance(
                setback := state.outcome and state.outcome.exception(), _SetbackError
            ):
                return False
            first_failure = first_failure or time.monotonic()
            self._judge(setback, request, state.attempt_number, first_failure)
            return True

        return tenacity.Retrying(retry=goes_on)(attempt)

    def _judge(self, setback: _SetbackError, request: Request, tries: int, since: float) -> None:
        """Raise, unless the request is to go again."""
        status, several = setback.status, request.images.sent > 1
        doubted = request.untried and not setback.busy and (setback.refusal or tries > 1)
        if several and (status == 413 or doubted):
            raise TooManyError
        if setback.refusal and not self._last_answer:
            raise RefusedError(self._told(setback, 1))
        most = TRIES if self._last_answer else FIRST_TRIES
        limited = status == 200 or setback.refusal or not (self._last_answer or setback.busy)
        silent = time.monotonic() - max(since, self._last_answer)
        if (limited and tries >= most) or silent > self.keys.patience:
            kind = MalformedError if status == 200 else QuerybenchError
            raise kind(self._told(setback, tries))

    def _told(self, fault: object, tries: int = 1) -> str:
        text = f"{self.address} {fault}" + f" (after {tries} tries)" * (tries > 1)
        return self._masked(text)

    def _masked(self, text: str) -> str:
        return without_keys(masked(text), self._given, self.url)

    def _refund(self, images: Counts) -> None:
        with self.ledger.counts() as counts:
            counts.add(images, -1)
            self.sent -= images.sent

    @contextmanager
    def _place(self, images: Counts, reserve: int) -> Iterator[None]:
        """Wait until the window, the rate and any pause let one more request go."""
        with self._turn:
            with self._room:
                self._room.wait_for(lambda: self._flying < int(self._window))
            while True:
                if self.fault:
                    raise self.fault
                if not (wait := self.ledger.take(images, reserve)):
                    break
                if wait > LONGEST_WAIT + 1 / (self.keys.rate or 1):
                    until = time.strftime("%Y-%m-%d %H:%M", time.localtime(time.time() + wait))
                    raise QuerybenchError(self._told(f"asks for no requests until {until}"))
                self._stopped.wait(wait)
            with self._room:
                self._flying, self.sent = self._flying + 1, self.sent + images.sent
        began = time.monotonic()
        try:
            yield
            self._streak, self._window = (
                0,
                min(self._window + 1 / self._window, self.keys.connections),
            )
        except _SetbackError as setback:
            self._back_off(setback, began)
            raise
        finally:
            with self._room:
                self._flying -= 1
                self._room.notify()

    def _back_off(self, setback: _SetbackError, began: float) -> None:
        """Requests that went together and failed together count as one failure."""
        with self._room:
            if began > self._last_failure:
                self._last_failure, self._streak = time.monotonic(), self._streak + 1
                if setback.busy or self._streak > 1:
                    self._window = max(1.0, min(self._window, self._flying) / 2)
        pause = min(FIRST_PAUSE * 2.0 ** min(self._streak, 20), LONGEST_PAUSE)
        self.ledger.pause(max(setback.wait, pause * random.uniform(0.5, 1)))

    def _once[T](self, method: str, url: httpx2.URL | str, request: Request, read: Read[T]) -> T:
        headers = httpx2.Headers(request.headers)
        headers.update(self._given)
        most, deadline = REPLY_BYTES + BYTES_AN_IMAGE * request.images.sent, self.keys.timeout
        deadline, body = deadline + time.monotonic(), bytearray()
        try:
            with self._client.stream(method, url, content=request.body, headers=headers) as reply:
                for chunk in reply.iter_bytes():
                    body += chunk
                    if len(body) > most:
                        raise _SetbackError(f"sent a reply of over {most >> 20} MB: too large", 200)
                    if time.monotonic() > deadline:
                        raise httpx2.ReadTimeout("")
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol):
            raise QuerybenchError(self._told("is not a valid address")) from None
        except httpx2.HTTPError as error:
            raise self._unanswered(error) from error
        if not reply.is_success:
            raise self._not_ok(reply, self._quoted(body))
        try:
            return read(bytes(body), reply.headers)
        except MalformedError as error:
            text = f"sent a malformed reply: {error}. It began: {self._quoted(body)}"
            raise _SetbackError(text, 200) from None

    def _quoted(self, body: bytearray) -> str:
        text = self._masked(body[: 50 * QUOTED].decode(errors="replace"))
        return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:QUOTED]

    def _unanswered(self, error: httpx2.HTTPError) -> Exception:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLCertVerificationError):
            cause = cause.__cause__ or cause.__context__
        if cause:
            cure = "For an authority of your own, set SSL_CERT_FILE to its certificate"
            return QuerybenchError(self._told(f"has a certificate that fails ({error}). {cure}"))
        if isinstance(error, httpx2.TimeoutException):
            return _SetbackError(f"did not answer within its `timeout` of {self.keys.timeout:g} s")
        reached = not isinstance(error, httpx2.ConnectError)
        return _SetbackError(f"{'broke off' if reached else 'cannot be reached'}: {error}")

    def _not_ok(self, reply: httpx2.Response, quoted: str) -> Exception:
        status = reply.status_code
        said = f"answered {status} {reply.reason_phrase}".rstrip()
        if status < HTTPStatus.BAD_REQUEST:
            where = plain_address(reply.headers.get("Location", "elsewhere")).partition("?")[0]
            cure = "No redirect is followed; give the `url` that answers"
            return RefusedError(self._told(f"{said}, to {where}. {cure}"))
        if status in (401, 403, 407):
            return RefusedError(self._told(f"{said}; check its `headers`, and the key in them"))
        if status == HTTPStatus.NOT_IMPLEMENTED:
            return RefusedError(self._told(said))
        wait = retry_after(reply.headers.get("Retry-After", ""))
        return _SetbackError(said + f": {quoted}" * bool(quoted), status, wait)


def retry_after(text: str) -> float:
    """Seconds, from seconds or a date. A week is taken for the most."""
    seconds = 0.0
    if re.fullmatch(r"\d+(\.\d*)?", text.strip()):
        seconds = float(text)
    elif date := email.utils.parsedate_tz(text):
        seconds = email.utils.mktime_tz(date) - time.time()
    return min(max(seconds, 0.0), 7 * 86_400.0)
