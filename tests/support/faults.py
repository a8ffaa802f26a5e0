"""Ways to make one worker differ from the client. They run on the worker."""

import os
import signal

from dask_dimred import version
from dask_dimred.cluster import workers
from dask_dimred.storage import stores
from dask_dimred.storage.scratch import Scratch

_ORIGINALS = (version.__version__, stores.get, Scratch.is_visible)


def pretend_version(number):
    version.__version__ = workers.__version__ = number


def hide(folder):
    """Act as a machine on which `folder` is not mounted."""
    _, get, is_visible = _ORIGINALS

    def blind_get(store, key):
        return None if stores.address(store).startswith(folder) else get(store, key)

    stores.get = blind_get
    Scratch.is_visible = lambda self: not self.path.startswith(folder) and is_visible(self)


def restore():
    number, stores.get, Scratch.is_visible = _ORIGINALS
    pretend_version(number)


def die(_):
    os._exit(1)


def kill(_, pid):
    os.kill(pid, signal.SIGKILL)
    os._exit(1)
