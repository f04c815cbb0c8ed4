"""Sets of a Job's completion indexes, which Kubernetes writes as `1,3-5`."""

import bisect
import re
from collections.abc import Iterable, Iterator

import attrs

from controlplane.objects.errors import quote

_SPAN = re.compile("([0-9]{1,10})(?:-([0-9]{1,10}))?")


@attrs.frozen
class Indexes:
    spans: tuple[tuple[int, int], ...] = ()  # first and last, ascending, with gaps between them

    @classmethod
    def parse(cls, text: str) -> "Indexes":
        """Raises ValueError."""
        spans: list[tuple[int, int]] = []
        for part in text.split(",") if text else ():
            if not (match := _SPAN.fullmatch(part)):
                raise ValueError(f"cannot read {quote(part)} as an index or a range")
            first, last = int(match[1]), int(match[2] or match[1])
            if (spans and first <= spans[-1][1]) or (match[2] and last <= first):
                raise ValueError(f"non-increasing order at {quote(part)}")
            spans.append((first, last))
        return cls._merged(spans)

    @classmethod
    def _merged(cls, spans: Iterable[tuple[int, int]]) -> "Indexes":
        merged: list[tuple[int, int]] = []
        for first, last in sorted(spans):
            if merged and first <= merged[-1][1] + 1:
                merged[-1] = merged[-1][0], max(last, merged[-1][1])
            else:
                merged.append((first, last))
        return cls(tuple(merged))

    def __str__(self) -> str:
        return ",".join(
            str(first) if first == last else f"{first}{',' if last == first + 1 else '-'}{last}"
            for first, last in self.spans
        )

    def __len__(self) -> int:
        return sum(last - first + 1 for first, last in self.spans)

    def __contains__(self, index: int) -> bool:
        after = bisect.bisect_right(self.spans, index, key=lambda span: span[0])
        return after > 0 and index <= self.spans[after - 1][1]

    def __or__(self, other: "Indexes") -> "Indexes":
        return self._merged((*self.spans, *other.spans))

    def plus(self, indexes: Iterable[int]) -> "Indexes":
        return self._merged((*self.spans, *((index, index) for index in indexes)))

    def below(self, end: int) -> "Indexes":
        return Indexes(tuple((first, min(last, end - 1)) for first, last in self.spans if first < end))

    def missing(self, end: int) -> Iterator[int]:
        """The indexes below `end` that are not in the set, ascending."""
        start = 0
        for first, last in self.below(end).spans:
            yield from range(start, first)
            start = last + 1
        yield from range(start, end)
