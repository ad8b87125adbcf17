"""Stream addresses as they may be shown. Cameras put passwords in nearly every part of them."""

import re

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
# These tell one camera of a recorder from the next; any other parameter may be a secret.
_HARMLESS = re.compile(r"(action|camera|channel|src|stream|subtype)=[a-z0-9]+", re.IGNORECASE)


def is_address(text: str) -> bool:
    return _SCHEME.match(text) is not None


def without_secrets(address: str) -> str:
    """The scheme, host, port and path, and the few parameters that are known to be harmless.

    A URL parser will not do: people paste passwords that hold a raw `@`, `/`, `?` or `#`.
    """
    scheme = match[0] if (match := _SCHEME.match(address)) else ""
    rest = address.removeprefix(scheme)
    has_at_in_parameter = re.match(r"[^/@:]*(:\d+)?[/?][^@]*=", rest)
    if "@" in rest and not has_at_in_parameter:
        # The login ends at the last @ before any parameter that follows the host.
        login = re.match(r"[^@]*@(?:(?![/?][^@]*=).)*", rest)
        assert login is not None
        rest = rest[login[0].rindex("@") + 1 :]
    start = re.search(r"[?#;&]|(?<=/)[^/?#;&]*=", rest)
    if start is None:
        return scheme + rest
    place, parameters = rest[: start.start()], re.split(r"[?#;&]", rest[start.start() :])
    shown = "&".join(filter(_HARMLESS.fullmatch, parameters))
    return scheme + place + (f"?{shown}" if shown else "")


def file_stem(shown_address: str) -> str:
    """A file name that any system accepts."""
    return re.sub(r"[^\w.]+", "-", _SCHEME.sub("", shown_address)).strip("-.")[:100] or "stream"
