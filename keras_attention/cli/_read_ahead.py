"""Taking lines in large chunks when they are plentiful, and singly when they are not."""

import threading
from collections.abc import Iterable, Iterator
from typing import Self


class ReadAhead:
    """A thread reads `lines`. Iterating gives all that have come, and waits only for the first.

    A chunk is full at `most_lines`, or with the line that reaches `most_characters`. Reading then
    pauses, so memory holds two chunks at most.
    """

    def __init__(self, lines: Iterable[str], most_lines: int, most_characters: int) -> None:
        self._most_lines, self._most_characters = most_lines, most_characters
        self._changed = threading.Condition()
        self._chunk: list[str] = []
        self._characters = 0
        self._ended = False
        self._error: Exception | None = None
        # A daemon, because nothing can interrupt a read from an idle pipe or terminal.
        self._reader = threading.Thread(target=self._read, args=(lines,), daemon=True)

    def __enter__(self) -> Self:
        self._reader.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._end()

    def __iter__(self) -> Iterator[list[str]]:
        """An error in reading is raised after the lines that came before it."""
        while chunk := self._take():
            yield chunk
        if self._error:
            raise self._error

    def _take(self) -> list[str]:
        with self._changed:
            self._changed.wait_for(lambda: self._chunk or self._ended)
            chunk, self._chunk, self._characters = self._chunk, [], 0
            self._changed.notify()
        return chunk

    def _read(self, lines: Iterable[str]) -> None:
        try:
            for line in lines:
                with self._changed:
                    self._chunk.append(line)
                    self._characters += len(line)
                    self._changed.notify()
                    self._changed.wait_for(lambda: self._has_room() or self._ended)
                    if self._ended:
                        return
        except Exception as error:
            self._error = error
        finally:
            self._end()

    def _has_room(self) -> bool:
        return len(self._chunk) < self._most_lines and self._characters < self._most_characters

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify()
