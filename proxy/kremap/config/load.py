"""Builds a `Config` from a file, the environment and flags, each overriding the one before."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from kremap.config.document import DocumentError, KeyPath, read_document
from kremap.config.model import Config
from kremap.config.values import BadKey

_PREFIX = "KREMAP_"
_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)\}")


class ConfigError(Exception):
    """A config that can't be used. Each line of the message has a place, a key and a cause."""


def load_config(
    path: str | Path | None,
    *,
    environment: Mapping[str, str] = os.environ,
    flags: Mapping[str, str] | None = None,
) -> Config:
    """Reads the config. `flags` maps dotted keys, such as `listen.address`, to values."""
    origins = _Origins(str(path) if path else "config")
    try:
        document, origins.lines = read_document(Path(path).read_bytes() if path else b"")
        if not isinstance(document, dict | None):
            raise DocumentError(None, (), "must be a block of keys, such as kafka: and mapping:")
        settings = document or {}
        for name in sorted(environment):
            if name.startswith(_PREFIX) and "__" in name:
                keys = name.removeprefix(_PREFIX).split("__")
                origins.overrides[_override(settings, keys, _structured(environment[name]))] = name
        for key, value in (flags or {}).items():
            origins.overrides[_override(settings, key.split("."), value)] = "the command line"
        settings = _expand(settings, (), environment)
    except OSError as error:
        raise ConfigError(f"{path}: can't be read: {error.strerror}") from None
    except DocumentError as error:
        raise ConfigError(origins.describe(error.path, str(error), error.line)) from None
    return _validate(settings, origins)


def parse_config(settings: Mapping[str, Any], *, source: str = "config") -> Config:
    """Checks settings that are in the file's shape already. Nothing is expanded or overridden."""
    return _validate(dict(settings), _Origins(source))


class _Origins:
    """Where each key was set, for error messages."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.lines: dict[KeyPath, int] = {}
        self.overrides: dict[KeyPath, str] = {}

    def describe(self, path: KeyPath, cause: str, line: int | None = None) -> str:
        prefixes = [path[:length] for length in range(len(path), 0, -1)]
        line = line or next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), None)
        place = f"{self.file}:{line}" if line else self.file
        place = next((self.overrides[prefix] for prefix in prefixes if prefix in self.overrides), place)
        if path not in self.lines:
            place = next((name for key, name in self.overrides.items() if key[: len(path)] == path), place)
        return f"{place}: {'.'.join(path)}: {cause}" if path else f"{self.file}:{line or 1}: {cause}"


def _validate(settings: dict[str, Any], origins: _Origins) -> Config:
    if settings.get("kafka") is None:
        settings["kafka"] = {}  # so that the error names the key that is missing
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        faults = [origins.describe(*_explain(details)) for details in error.errors()]
        raise ConfigError("\n".join(faults)) from None


def _explain(details: ErrorDetails) -> tuple[KeyPath, str]:
    path = tuple(str(part) for part in details["loc"])
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, ValueError):
        return path + (cause.path if isinstance(cause, BadKey) else ()), str(cause)
    if details["type"] == "missing":
        return path, f"is required; set it in the file or as {_PREFIX}{'__'.join(path).upper()}"
    if details["type"] in ("model_type", "dict_type"):
        hint = (
            "; it has a no-break space, so type the spaces again" if "\xa0" in str(details["input"]) else ""
        )
        return path, f"must be a block of keys{hint}"
    if details["type"] in ("int_parsing", "int_from_float"):
        return path, f"must be a whole number, not {details['input']!r}"
    return path, details["msg"].replace("Input should", "must").replace("a valid tuple", "a list")


def _structured(text: str) -> Any:
    """A variable may hold a list or a block in YAML's flow style. Anything else is text."""
    if text[:1] + text[-1:] in ("[]", "{}"):
        try:
            return read_document(text)[0]
        except DocumentError:
            pass
    return text


def _override(settings: dict[str, Any], keys: list[str], value: Any) -> KeyPath:
    path: KeyPath = ()
    for position, spelled in enumerate(keys, start=1):
        known = [key for key in settings if key.lower() == spelled.lower()]
        as_new = spelled.lower() if spelled.isupper() else spelled
        key = spelled if spelled in known else known[0] if known else as_new
        path += (key,)
        if position == len(keys):
            settings[key] = value
        else:
            if not isinstance(settings.get(key), dict):
                settings[key] = {}
            settings = settings[key]
    return path


def _expand(value: Any, path: KeyPath, environment: Mapping[str, str]) -> Any:
    def substitute(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return f"${{{name}}}"
        if name not in environment:
            raise DocumentError(None, path, f"the environment variable {name} is not set")
        return environment[name]

    if isinstance(value, list):
        return [_expand(item, (*path, str(index)), environment) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return _VARIABLE.sub(substitute, value) if isinstance(value, str) else value
    expanded = {}
    for key, item in value.items():
        name = _expand(key, (*path, key), environment)
        if name in expanded:
            raise DocumentError(None, (*path, key), f"repeated key: it expands to {name}")
        expanded[name] = _expand(item, (*path, key), environment)
    return expanded
