"""Object storage: opening a URL, naming it without its secrets, and explaining its failures."""

import contextlib
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from dask_dimred.errors import InputError, RunError, is_full_disk, optional

_LIBRARIES = {
    "s3": ("s3fs", "s3"),
    "s3a": ("s3fs", "s3"),
    "gs": ("gcsfs", "gcs"),
    "gcs": ("gcsfs", "gcs"),
}
_USER = re.compile(r"(?<=://)(?:[^/\s@:]+:[^\s@]*|[^/\s@]+)@(?=[^/\s@]*(?:[/\s]|$))")
_DENIED = re.compile("Credential|PermissionDenied|Unauthenticated")
_QUERY = re.compile(r"(\w*://[^\s?]*)\?([^\s'\"]+)")

# The services that `outages` waits for. Each gets a new token when it answers after being given up.
answered: dict[str, object] = {}


class AccessError(InputError, PermissionError):
    """A service refused the credentials, or found none."""


class ServiceError(RunError, OSError):
    """A service failed, and its library has given up trying again."""


def public(text: object) -> str:
    """Cut the password and the signed query from each URL in a text.

    Outside HTTP, a `?` that no setting follows is part of a name.
    """

    def cut(url: re.Match[str]) -> str:
        return url[1] if url[1].lower().startswith("http") or "=" in url[2] else url[0]

    return _QUERY.sub(cut, _USER.sub("", str(text)))


def as_recorded(address: str) -> str:
    """Give an address as the digests in released outputs have it, which end it at any `?`."""
    return _QUERY.sub(r"\1", address)


def is_bucket(protocols: str | tuple[str, ...]) -> bool:
    return not _LIBRARIES.keys().isdisjoint(
        [protocols] if isinstance(protocols, str) else protocols
    )


def options_for(url: str, options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Check that a URL's library is there, and give the options for it."""
    protocol = url.partition("://")[0]
    if protocol not in _LIBRARIES:
        return dict(options or {})
    optional(*_LIBRARIES[protocol], f"A {protocol}:// URL")
    # Workers change what a listing holds, and a cached one would hide that.
    return {"use_listings_cache": False, **(options or {})}


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Wait out no outage after Ctrl-C: neither in the requests left behind, nor to clear up."""
    if isinstance(sys.exception(), KeyboardInterrupt):
        answered.clear()
    try:
        yield
    except KeyboardInterrupt:
        answered.clear()
        raise


@contextlib.contextmanager
def reaching(address: str) -> Iterator[None]:
    """Explain a failure at a URL. The libraries share no type of error, and may quote secrets."""
    try:
        with interruptible():
            yield
    except (FileNotFoundError, InputError, RunError):
        raise
    except Exception as error:
        if "://" not in address:
            raise
        kind = type(error).__name__
        cause = public(f"{address}: {error or kind}")
        if is_full_disk(error):
            full = ServiceError(f"No room at {cause}. Make room there, and run again.")
            full.errno = getattr(error, "errno", None)
            raise full from None
        refused = (getattr(error, "status", None) or getattr(error, "code", None)) in (401, 403)
        if refused or isinstance(error, PermissionError) or _DENIED.search(kind):
            raise AccessError(
                f"No access to {cause}. Give credentials in the environment or in storage_options. "
                "For public data, set the storage option anon to true."
            ) from None
        if isinstance(error, TypeError):
            raise InputError(f"Cannot open {cause}. Check the storage options.") from None
        raise ServiceError(
            f"Cannot reach {cause}. Check the address and the connection, and run again."
        ) from None
