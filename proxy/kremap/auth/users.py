"""The user list: `credentials.users`, and `credentials.file`."""

from functools import partial

from kremap.config import ConfigError
from kremap.config.document import DocumentError, read_document
from kremap.config.security import Credentials
from kremap.upstream.watched import Watched, read_text

_KEY = "listen.security.sasl.credentials"


def watch_users(credentials: Credentials) -> Watched[dict[str, str]]:
    return Watched(partial(read_users, credentials), credentials.file)


def read_users(credentials: Credentials) -> dict[str, str]:
    """Passwords by name. An error names the place, and never shows what stands there."""
    rows = [
        (f"{_KEY}.users.{index}", user.username, user.password.get_secret_value())
        for index, user in enumerate(credentials.users or ())
    ]
    if credentials.file:
        rows += _parse(credentials.file, read_text(f"{_KEY}.file", credentials.file))
    users: dict[str, str] = {}
    for place, name, password in rows:
        if not name or not password:
            raise ConfigError(f"{place}: a user needs a name, and a password that is not empty")
        if name in users:
            raise ConfigError(f"{place}: the user {name} is listed twice")
        users[name] = password
    return users


def _parse(path: str, text: str) -> list[tuple[str, str, str]]:
    lines = [(number, line.strip()) for number, line in enumerate(text.splitlines(), start=1)]
    lines = [(number, line) for number, line in lines if line and not line.startswith("#")]
    if not lines or not (lines[0][1].startswith(("- ", "[", "{", "---")) or lines[0][1] in ("users:", "-")):
        split = ((number, *line.partition(":")) for number, line in lines)
        return [(f"{path}:{number}", name.strip(), password.strip()) for number, name, _, password in split]
    try:
        document, _ = read_document(text)
        users = document["users"] if isinstance(document, dict) else document
        return [
            (f"{path}: user {number}", _text(user["username"]), _text(user["password"]))
            for number, user in enumerate(users or (), start=1)
        ]
    except DocumentError as error:
        raise ConfigError(f"{path}:{error.line or 1}: not valid YAML, or a key is repeated") from None
    except (KeyError, TypeError):
        raise ConfigError(
            f"{path}: must be `name:password` lines, or a list of username and password"
        ) from None


def _text(value: object) -> str:
    if not isinstance(value, str | None):
        raise TypeError
    return value or ""
