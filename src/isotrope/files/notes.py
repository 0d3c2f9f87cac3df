"""What a reader tells the user about a file, which grows as passes over it go further."""

from __future__ import annotations

from collections.abc import Iterator, Sequence


class Notes:
    """Sentences in the order in which they arose. A later pass over the same lines repeats none of them."""

    def __init__(self, *texts: str) -> None:
        self._texts = {text: text for text in texts}
        self._counts: dict[str, tuple[int, str, int]] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._texts.values()))

    def add(self, text: str) -> None:
        self._texts[text] = text

    def count(self, template: str, lines: Sequence[int], first: str) -> None:
        """Add rising ``lines`` to a sentence that has places for their {count}, its plural {s}, and the {first}."""
        count, first, reached = self._counts.get(template, (0, first, 0))
        if new := [line for line in lines if line > reached]:
            count += len(new)
            self._counts[template] = count, first, new[-1]
            self._texts[template] = template.format(count=f"{count:,}", s="s" * (count > 1), first=first)
