"""Stores that count, fail or take snapshots. They are in a module so that pickles find them."""

import uuid
from collections import Counter, defaultdict

from zarr.storage import WrapperStore

_METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")

# By store, and outside it, so that a pickled copy in this process shares its original's state.
_reads = defaultdict(Counter)
_broken = set()


class WatchedStore(WrapperStore):
    """Counts the reads of each chunk, and raises on any read once it is broken."""

    def __init__(self, store, name=None):
        super().__init__(store)
        self.name = name or uuid.uuid4().hex

    def _with_store(self, store):
        return type(self)(store, self.name)

    def with_read_only(self, read_only=False):
        return self._with_store(self._store.with_read_only(read_only))

    @property
    def reads(self):
        return _reads[self.name]

    def break_(self):
        _broken.add(self.name)

    def _note(self, key):
        if self.name in _broken:
            raise OSError("this store is gone")
        if not key.endswith(_METADATA):
            self.reads[key] += 1

    async def get(self, key, prototype, byte_range=None):
        self._note(key)
        return await self._store.get(key, prototype, byte_range)

    def get_sync(self, key, **options):
        self._note(key)
        return self._store.get_sync(key, **options)


class StepStore(WrapperStore):
    """A store without rename or bulk delete, which calls `before_change` ahead of each change."""

    def __init__(self, store, before_change):
        super().__init__(store)
        self.before_change = before_change

    def with_read_only(self, read_only=False):
        return type(self)(self._store.with_read_only(read_only), self.before_change)

    async def set(self, key, value):
        self.before_change(key)
        await self._store.set(key, value)

    def set_sync(self, key, value):
        self.before_change(key)
        self._store.set_sync(key, value)

    async def delete(self, key):
        self.before_change(key)
        await self._store.delete(key)

    async def delete_dir(self, prefix):
        for key in [key async for key in self._store.list_prefix(f"{prefix}/")]:
            await self.delete(key)
