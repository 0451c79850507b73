"""Make names safe to show: no passwords or signatures, and no control characters."""

from __future__ import annotations

import re

_USER_INFO = re.compile(r"(?<=://)(?P<user>[^/?#\s:]*)(?P<password>:[^/?#\s]*)?@")
# Punctuation at the end belongs to the sentence that the URL stands in.
_QUERY = re.compile(r"""(?P<path>://[^?#\n]*)\?(?P<query>[^#\s'"<>]*[^#\s'"<>.,:;)\]])""")
_SECRET_NAME = re.compile(
    r"""
    .*(sig|token|secret|pass|pwd|key|credential|auth|policy|hmac|jwt|session|expires|ticket).*
    | x-(amz|goog|oss)-.* | googleaccessid | hdnts | code | hash | md5
    | s[eiprstv]|spr|srt|sip|sdd|sk(oid|tid|[estv])  # the rest of an Azure signature
    """,
    re.IGNORECASE | re.VERBOSE,
)


_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Return `text` with the characters escaped that would recolour or reorder a terminal."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def redact(text: str) -> str:
    """Return `text` with no password, token or signature in any of its URLs.

    They are left out rather than masked, so that a file keeps its name when it is signed anew.
    Other parameters stay, since they may be what tells two files apart.
    """
    text = str(text)  # a subclass may carry credentials of its own
    if "://" not in text:
        return text
    return _QUERY.sub(_without_secret_parameters, _USER_INFO.sub(_without_password, text))


def _without_password(found: re.Match[str]) -> str:
    # Over HTTP, a lone user name is a token. In abfs://container@account it names the data.
    over_http = found.string.endswith(("http://", "https://"), 0, found.start())
    return "" if found["password"] or over_http else found[0]


def _without_secret_parameters(found: re.Match[str]) -> str:
    pairs = found["query"].split("&")
    kept = [p for p in pairs if "=" not in p or not _SECRET_NAME.fullmatch(p.partition("=")[0])]
    return found["path"] + ("?" + "&".join(kept) if kept else "")
