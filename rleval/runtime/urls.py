"""Telling the URL of a store from a path, and showing it without its credentials. No store is asked."""

import os
import re
from typing import Any
from urllib.parse import parse_qsl, unquote

from rleval.errors import InputError, explain, missing_extra, nearest
from rleval.runtime import masking, remote

WEB, S3 = ("http", "https"), ("s3", "s3a")

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+]+)://")
_PASSWORD = re.compile(r"(?<=://)[^/:@]*:(?!\d+/)(.*)@")
_WEB_LOGIN = re.compile(r"(?<=://)([^/]*)@")
_QUERY = re.compile(r"\?([\w.-]+=.*)")
_SECRET_VARIABLE = re.compile(r"(AWS|AZURE|FSSPEC|HF)_.*(SECRET|TOKEN|KEY|KEY_ID|PASSWORD|CONNECTION_STRING)")


def scheme_of(source: object) -> str | None:
    found = _SCHEME.match(source) if isinstance(source, str) and not remote.scheme_of(source) else None
    return found[1] if found else None


def is_url(source: object) -> bool:
    return scheme_of(source) is not None


def split_query(url: str) -> tuple[str, str]:
    """Off the web, `?` is a wildcard, unless a name and `=` follow it."""
    found = re.search(r"\?(.*)", url) if scheme_of(url) in WEB else _QUERY.search(url)
    return (url[: found.start()], found[1]) if found else (url, "")


def _login(url: str) -> re.Match[str] | None:
    """On the web, a user's name alone is often a token. Elsewhere it may name a container."""
    return (_WEB_LOGIN if scheme_of(url) in WEB else _PASSWORD).search(split_query(url)[0])


def shown(source: str) -> str:
    """A URL without its login and its query. Any other text stays as it is."""
    if not is_url(source):
        return source
    bare, login = split_query(source)[0], _login(source)
    return bare[: login.start()] + bare[login.end() :] if login else bare


def checked(url: str) -> str:
    """The URL, if its back end is installed. From here on, its credentials are masked in every message."""
    import fsspec

    scheme, login, query = str(scheme_of(url)), _login(url), split_query(url)[1]
    masking.show_as(url, shown(url))
    secrets = [value for name, value in os.environ.items() if _SECRET_VARIABLE.fullmatch(name)]
    secrets += [login[1].rpartition(":")[2]] if login else []
    secrets += [query, *(value for name, value in parse_qsl(query) if masking.is_signature(name))]
    masking.hide(*secrets, *map(unquote, secrets))
    if login and scheme in S3:
        raise InputError(
            f"{shown(url)}: S3 takes no credentials in the URL. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        )
    try:
        fsspec.get_filesystem_class(scheme)
    except ValueError:
        advice = nearest(scheme, fsspec.available_protocols())
        raise InputError(f"{shown(url)}: fsspec knows no store called {scheme!r}.{advice}") from None
    except ImportError as error:
        if scheme in S3:
            raise missing_extra("s3", shown(url)) from None
        raise InputError(f"{shown(url)} needs a package that is missing. {explain(error)}") from None
    return url


def as_given(source: Any) -> Any:
    """A `file://` URL is the path that it names."""
    if scheme_of(source) != "file":
        return source
    return unquote(str(source).removeprefix("file://").removeprefix("localhost"))
