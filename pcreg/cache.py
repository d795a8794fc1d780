"""A thread-safe LRU cache for expensive results."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from threading import Lock
from typing import Any


@dataclass
class CacheEntry:
    lock: Lock = field(default_factory=Lock)
    value: Any = None


class LruCache:
    """Holds the `max_size` most recently used values. Concurrent requests for one key compute it once."""

    def __init__(self, max_size: int) -> None:
        self._max_size, self._lock = max_size, Lock()
        self._entries: dict[Hashable, CacheEntry] = {}  # least recently used first

    def __len__(self) -> int:
        return len(self._entries)

    def get[Value](self, key: Hashable, compute_value: Callable[[], Value]) -> Value:
        with self._lock:
            entry = self._entries.pop(key) if key in self._entries else CacheEntry()
            self._entries[key] = entry
            if len(self._entries) > self._max_size:
                del self._entries[next(iter(self._entries))]
        with entry.lock:
            if entry.value is None:
                entry.value = compute_value()
            return entry.value
