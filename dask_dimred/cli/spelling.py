"""Naming a job file's keys in the messages that the rest of the package words with flags."""

import re
from functools import partial

from dask_dimred.cli.job import OPTIONS, Job, flag_of

_KEYS = {
    flag_of(name): (f"{table}.{name}", option)
    for table, options in OPTIONS.items()
    for name, option in options.items()
    if option.types
}
_PLACES = {"INPUT": "input.store", "OUTPUT": "output.store"}
# A quoted command stays as it is, and so does a path that has such a word in it.
_MENTION = re.compile(
    r"""`[^`]*`
    | (?P<verb>[Pp]ass)\ (?:\w+=True\ \((?P<beside>--[a-z-]+)\)|(?P<switch>--[a-z-]+))
    | \((?P<aside>--[a-z0-9-]+)[^()]*\)
    | (?<!\S)(?P<word>--[a-z0-9-]+|INPUT|OUTPUT)(?![\w/-]|\.\w)(?:\ (?P<value>drop|fill)\b)?""",
    re.VERBOSE,
)


def _respelled(job: Job, found: re.Match[str]) -> str:
    flag = found["beside"] or found["switch"] or found["aside"] or found["word"]
    if flag in _PLACES:
        return found[0].replace(flag, _PLACES[flag])
    if flag not in _KEYS or (key := job.spelled(_KEYS[flag][0])) == flag:
        return found[0]
    if found["verb"]:
        verb = "Set" if found["verb"].istitle() else "set"
        return f"{verb} {key} {'= true' if _KEYS[flag][1].types == (bool,) else 'to'}"
    if found["aside"]:
        return f"({key})"
    return f'{key} = "{found["value"]}"' if found["value"] else key


def as_in_job(job: Job, message: str) -> str:
    """Give a message with keys in place of flags, but for the flags that were given."""
    return _MENTION.sub(partial(_respelled, job), message) if job.file else message
