"""Answers kept for the texts that messages repeat."""

from collections.abc import Callable

_MOST_CHARS = 1 << 23


class Memo[K, V](dict[K, V]):
    """Bounded by the size of its keys, which `lru_cache` is not: one key may be as long as a message."""

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute, self._chars = compute, 0

    def __missing__(self, key: K) -> V:
        if self._chars > _MOST_CHARS:
            self.clear()
            self._chars = 0
        self._chars += len(str(key))
        self[key] = value = self._compute(key)
        return value
