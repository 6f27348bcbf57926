"""`${NAME}` in a config, and keeping secrets out of all that is stored or printed.

A model's `args` and `headers`, and all addresses, keep their `${NAME}` until the moment of use.
"""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from querybench.support.errors import QuerybenchError

type Place = tuple[str, ...]
REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(\|int)?\}")
SECRET_NAME = re.compile(
    r"(key|token|secret|pass(word|wd|phrase)?|pwd|credentials?|creds|auth(ori[sz]ation)?|bearer"
    r"|cookie|session|sig(nature)?|salt)(?![a-z])",
    re.IGNORECASE,
)
SECRET_VALUE = re.compile(r"^(bearer |basic |sk[-_])|://[^/\s]*@|(key|token|sig|secret)=", re.I)
# Such as "resnet18", "ViT", "224" or "32x4d", and unlike the runs that keys are made of.
WORDLIKE = re.compile(r"\d{0,6}(?:[A-Z]{0,5}[a-z]{0,14}){1,3}(\d{1,4}[A-Za-z]{0,2}){0,2}")
PLAIN_HEADER = re.compile(r"content-type|accept(-\w+)?|user-agent", re.IGNORECASE)
LONGEST_WORD, SHORTEST_SECRET = 20, 6
_revealed: dict[str, str] = {}


def _mapped(value: Any, change: Callable[[Any, Place], Any], place: Place = ()) -> Any:
    if isinstance(value, Mapping):
        return {key: _mapped(item, change, (*place, str(key))) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mapped(item, change, (*place, str(n))) for n, item in enumerate(value)]
    return change(value, place)


def _is_argument(place: Place) -> bool:
    return place[:1] in (("models",), ("defences",)) and place[2:3] == ("args",)


def _is_header(place: Place) -> bool:
    return place[:1] == ("models",) and place[2:3] == ("headers",)


def _is_address(place: Place) -> bool:
    return place[:1] != ("experiments",) and (place[-1] == "url" or "mirrors" in place[-2:])


def _substituted(value: Any, place: Place, secret: bool) -> Any:
    def look_up(match: re.Match[str]) -> str:
        escaped, name, _ = match.groups()
        if escaped:
            return match[0][1:]
        if name not in os.environ:
            where = f"{'.'.join(place)}: " if place else ""
            raise QuerybenchError(f"{where}the environment variable {name} is not set")
        if secret:
            _revealed.update(dict.fromkeys(_forms(os.environ[name]), f"${{{name}}}"))
        return os.environ[name]

    if not isinstance(value, str):
        return value
    text, whole = REFERENCE.sub(look_up, value), REFERENCE.fullmatch(value)
    if not (whole and whole[3] and not whole[1]):
        return text
    if not re.fullmatch(r"-?\d+", text):
        raise QuerybenchError(f"the environment variable {whole[2]} is not a whole number")
    return int(text)


def _forms(secret: str) -> set[str]:
    """An error may quote it, or a part such as the token after "Bearer", escaped or encoded."""
    parts = [part for part in re.split(r"[\s:@=&?;,]+", secret) if not WORDLIKE.fullmatch(part)]
    texts = [text for text in (secret.strip(), *parts) if len(text) >= SHORTEST_SECRET]
    return {form for t in texts for form in (t, quote(t), quote_plus(t), repr(t)[1:-1])}


def nameless(value: Any) -> Any:
    """The same whichever variables it names."""
    return _mapped(value, lambda v, _: REFERENCE.sub("$", v) if isinstance(v, str) else v)


def expanded(config: Mapping[str, Any]) -> dict[str, Any]:
    """With each `${NAME}` filled in, except where it may be a secret."""

    def fill(value: Any, place: Place) -> Any:
        kept = _is_argument(place) or _is_header(place) or _is_address(place)
        return value if kept else _substituted(value, place, secret=False)

    return _mapped(config, fill)


def revealed(value: Any) -> Any:
    """With each `${NAME}` filled in, for use and never for storing."""
    return _mapped(value, lambda item, place: _substituted(item, place, secret=True))


def masked(text: str) -> str:
    """With `${NAME}` again in place of each value that has been revealed."""
    for secret in sorted(_revealed, key=len, reverse=True):
        text = text.replace(secret, _revealed[secret])
    return text


def concealed(config: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """With `${NAME}` in place of each secret that it spells out, and the variables that needs."""
    variables: dict[str, str] = {}

    def hide(secret: str | int, place: Place) -> str:
        name = re.sub(r"[^A-Z0-9]+", "_", "_".join(["querybench", *place]).upper())
        while variables.setdefault(name, str(secret)) != str(secret):
            name += "_"
        return f"${{{name}{'|int' * isinstance(secret, int)}}}"

    def conceal(value: Any, place: Place) -> Any:
        if _is_argument(place) and _is_secret(value, " ".join(place[3:])):
            return hide(value, (place[1], *place[3:]))
        if _is_header(place) and _may_hold_key(value, place[-1]):
            return hide(str(value), (place[1], *place[3:]))
        if not (isinstance(value, str) and _is_address(place)):
            return value

        def part(match: re.Match[str]) -> str:
            secret = _is_secret(match[2], "password" if match[1] == "://" else match[1])
            return match[1] + (hide(match[2], place[1:]) if secret else match[2])

        return re.sub(r"(://(?=[^/]*@)|[?&](?:[^=&]*=)?)((?<=://)[^/]*(?=@)|[^&]*)", part, value)

    return _mapped(config, conceal), variables


def without_secrets(command: str, config: Mapping[str, Any]) -> str:
    """A command line, with a variable in place of each of its config's secrets."""
    stored = concealed(config)
    named = {name: os.environ.get(name, "") for _, name, _ in REFERENCE.findall(str(stored[0]))}
    secrets = {n: v for n, v in (named | stored[1]).items() if v and n.startswith("QUERYBENCH_")}
    for name in sorted(secrets, key=lambda name: -len(secrets[name])):
        for form in (secrets[name], secrets[name].replace("'", "'\"'\"'")):
            command = command.replace(form, f"${{{name}}}")
    return command


def _may_hold_key(value: Any, header: str) -> bool:
    text = str(value or "")
    return bool(text) and not (PLAIN_HEADER.fullmatch(header) or REFERENCE.search(text))


def without_keys(text: str, headers: Mapping[str, str], url: str) -> str:
    """A server may quote any part of the headers or the address that it was sent."""
    values = [value for name, value in headers.items() if not PLAIN_HEADER.fullmatch(name)]
    values += re.findall(r"(?<=://)[^/]*(?=@)|(?<=[=?])[^&=]*(?=&|$)", url)
    parts = {part for value in values for part in re.split(r"[\s:;,=]+", value) if len(part) > 3}
    forms = {form for part in parts for form in (part, quote(part), part.replace("/", r"\/"))}
    for form in sorted(forms - {"Bearer", "Basic"}, key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9{{]){re.escape(form)}(?![A-Za-z0-9])", "***", text)
    return text


def _is_secret(value: Any, name: str) -> bool:
    """By its name or its look. Hiding a harmless value costs little, so any doubt counts."""
    named = bool(SECRET_NAME.search(name))
    if isinstance(value, int):
        return named and len(str(value)) >= SHORTEST_SECRET
    if not isinstance(value, str) or not value or REFERENCE.search(value):
        return False
    if os.path.exists(os.path.expanduser(value)):  # noqa: PTH110, PTH111  These take any text.
        return False
    words = re.findall(r"[A-Za-z0-9]+", value)
    odd = any(len(word) > LONGEST_WORD or not WORDLIKE.fullmatch(word) for word in words)
    return named or odd or bool(SECRET_VALUE.search(value))


def plain_address(text: str) -> str:
    """Without the password and the query of any address in it."""
    return re.sub(r"(\w+://)(?:[^/\s]*@)?([^?\s]*)(?:\?[^\s'\"]*)?", r"\1\2", text)
