"""Trees of frozen dataclasses, and their way to and from plain JSON or YAML values."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Annotated, Any, TypeVar

from multibox.errors import ConfigError

S = TypeVar("S")

_is_stored = ContextVar("is_stored", default=False)


class Settings:
    """The base of every configuration dataclass: a misspelt key is an error, never ignored."""

    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012


class ByKind:
    """Marks a union whose members are told apart by their `kind`: `Annotated[A | B, ByKind]`.

    Unlike pydantic's own mark, it lets settings be built without importing pydantic.
    """

    @staticmethod
    def __get_pydantic_core_schema__(union: Any, build: Any) -> Any:
        from pydantic import Field

        return build(Annotated[union, Field(discriminator="kind")])


def require(condition: object, message: str) -> None:
    """Raise `ConfigError(message)` unless `condition` holds."""
    if not condition:
        raise ConfigError(message)


@contextmanager
def as_stored() -> Iterator[None]:
    """A run that has begun carries on with its settings, even those that a new one may not have."""
    token = _is_stored.set(True)
    try:
        yield
    finally:
        _is_stored.reset(token)


def require_sensible(condition: object, message: str) -> None:
    """`require`, for a value that would run, but not as its author meant."""
    require(condition or _is_stored.get(), message)


def require_within(settings: Settings, least: float, most: float, *names: str) -> None:
    """Each of these fields must be in the range, or unset."""
    span = f"at least {least}" if most == math.inf else f"from {least} to {most}"
    for name in names:
        value = getattr(settings, name)
        is_within = value is None or least <= value <= most
        require_sensible(is_within, f"{name} must be {span}, not {value}.")


def from_plain(kind: type[S], values: object, *, source: object) -> S:
    """Build and validate a `kind` from nested dicts and lists that were read from `source`."""
    from pydantic import ValidationError

    try:
        return _adapter(kind).validate_python(values)  # type: ignore[arg-type]
    except ValidationError as error:
        lines = [
            f"  {'.'.join(map(str, fault['loc'])) or 'top level'}: "
            + ("unknown setting" if "unexpected_keyword" in fault["type"] else fault["msg"])
            for fault in error.errors()[:8]
        ]
        raise ConfigError("\n".join([f"{source} has settings to correct:", *lines])) from None


def to_plain(settings: Settings) -> dict[str, Any]:
    """Every field of `settings` as nested dicts, lists, strings and numbers."""
    return _adapter(type(settings)).dump_python(settings, mode="json")  # type: ignore[arg-type]


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
