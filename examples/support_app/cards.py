"""Hides payment cards' numbers in a text."""

import re
from collections.abc import Iterator

# Groups of digits with only spaces, dots, dashes, slashes or invisible characters between them.
_RUN = re.compile(r"\d+(?:[\s._/\-\u00b7\u00ad\u200b-\u2015\u2060\u2212]{1,3}\d+)*")
_GROUP = re.compile(r"\d+")
_CARD_DIGITS = range(13, 20)


def without_cards(text: str) -> str:
    return _RUN.sub(lambda run: _hidden(run[0]), text)


def _hidden(run: str) -> str:
    """A card may have other numbers beside it, such as its expiry date, so every stretch of groups is tried."""
    pieces = []
    done = 0
    for start, end in _cards_in(run):
        if start >= done:
            pieces += [run[done:start], ""]
        if end > done:  # Stretches that overlap are hidden as one.
            pieces[-1] = f"[card ending {''.join(_GROUP.findall(run[start:end]))[-4:]}]"
            done = end
    return "".join(pieces) + run[done:]


def _cards_in(run: str) -> Iterator[tuple[int, int]]:
    groups = list(_GROUP.finditer(run))
    for first in range(len(groups)):
        for last in range(first, min(first + max(_CARD_DIGITS), len(groups))):
            if _is_a_card([group[0] for group in groups[first : last + 1]]):
                yield groups[first].start(), groups[last].end()
                break


def _is_a_card(groups: list[str]) -> bool:
    sizes = [len(group) for group in groups]
    is_grouped_as_a_card = len(set(sizes)) == 1 or all(size >= 4 for size in sizes[:-1])  # A date and time is not.
    if sum(sizes) not in _CARD_DIGITS or not is_grouped_as_a_card:
        return False
    digits = [int(digit) for digit in reversed("".join(groups))]
    # The check digit tells a card from most tracking numbers.
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
