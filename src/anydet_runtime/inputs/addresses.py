"""A stream's address as users type it, and the little of it that may be shown.

A password may stand before the host, in the path or in the query, under any name or none. So
only the scheme, the host and the port are ever shown.
"""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote_to_bytes

from ..errors import UserError

HIDDEN = "***"

_SCHEME = re.compile(r"(?i)\s*([a-z][a-z\d+.-]+)://")
_MISTYPED = re.compile(r"(?i)rtsps?(:|//)|[\w.-]{2,}:[^*]*@")
_HOST = re.compile(r"(\[[\da-fA-F:.]+\]|[\w.-]+)(:\d{1,5})?(?=[/?]|\Z)")
_NO_NAME = re.compile(r"\[.*\]|\d+(\.\d+){3}|localhost")
_PASSWORD_KEY = r"(?:pas|pwd|auth|token|secret|key)[a-z]*="  # one maker writes "loginpas"
_LOGIN_IN_PATH = re.compile(rf"(?i)[/?].*?(?:user=|{_PASSWORD_KEY})")
_FREE_IN_LOGIN = "!$&'()*+,;=:"
_FREE_IN_PATH = f"{_FREE_IN_LOGIN}/?@%[]"


def is_address(text: str) -> bool:
    """Whether a text starts as `rtsp://` does, or names no file and is such a text mistyped."""
    return bool(_SCHEME.match(text) or (_MISTYPED.match(text) and not os.path.lexists(text)))


def _find_host(rest: str) -> re.Match[str] | None:
    """The host in what follows the scheme. A password before it or after it may hold @ and /."""
    starts = [0, *(at.end() for at in re.finditer("@", rest))]
    hosts = [host for start in starts if (host := _HOST.match(rest, start))]
    for host in hosts:
        has_no_login = not host.start() and ("." in host[1] or not host[2])
        path_has_login = _LOGIN_IN_PATH.match(rest[host.end() :].partition("@")[0])
        if has_no_login or path_has_login or _NO_NAME.fullmatch(host[1]):
            return host
    return hosts[-1] if hosts else None


@dataclass(frozen=True)
class Address:
    """`scheme://login@host:port/path`. Printing it shows neither the login nor the path.

    Attributes:
        login: `user:password`, or nothing
        port: with its colon, or nothing
        path: with its query
    """

    scheme: str
    login: str = field(repr=False)
    host: str
    port: str
    path: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Raise UserError, which does not repeat the text, if it has no host."""
        scheme = _SCHEME.match(text)
        rest = text[scheme.end() :].strip() if scheme else ""
        if not (scheme and (host := _find_host(rest))):
            raise UserError(
                "The source is not of the form rtsp://USER:PASSWORD@HOST:PORT/PATH. If its address "
                "holds a space or a sign such as &, put it in quotes."
            )
        login = rest[: host.start()].removesuffix("@")
        return cls(scheme[1].lower(), login, host[1], host[2] or "", rest[host.end() :])

    def __str__(self) -> str:
        path = f"/{HIDDEN}" if self.path.strip("/") else ""
        return f"{self.scheme}://{self.host}{self.port}{path}"

    def passwords(self) -> list[str]:
        """Those that can be told: the login's, and the values of keys such as `pwd=`."""
        user, colon, password = self.login.partition(":")
        named = re.findall(rf"(?i){_PASSWORD_KEY}([^&;]*)", self.path)
        return [each for each in (password if colon else user, *named) if each]

    def spellings(self) -> list[str]:
        """The address for FFmpeg. There are two if the login has a %40, which may be an escape."""
        typed = self.login.encode(errors="surrogateescape")
        logins = dict.fromkeys(quote(x, _FREE_IN_LOGIN) for x in (unquote_to_bytes(typed), typed))
        place = self.host + self.port + quote(self.path, _FREE_IN_PATH, errors="surrogateescape")
        return [f"{self.scheme}://{login}{'@' if login else ''}{place}" for login in logins]
