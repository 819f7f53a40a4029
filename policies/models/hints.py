"""Reads how long a provider asks us to wait, and how much of its rate limit is left."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_UNITS = {"ms": 0.001, "millisecond": 0.001, "s": 1, "sec": 1, "second": 1}
_UNITS |= {"m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600, "d": 86400, "day": 86400}
_PART = rf"(\d{{1,12}}(?:\.\d{{1,12}})?) ?({'|'.join(sorted(_UNITS, key=len, reverse=True))})s?(?![a-z])"
_IN_WORDS = re.compile(rf"(?:(?:again|retry|resets?|available) (?:in|after)|wait|retrydelay\W+) ?((?:{_PART} ?)+)")


@dataclass(frozen=True)
class Bucket:
    of_tokens: bool
    limit: float
    remaining: float
    reset_s: float


def buckets(headers: Mapping[str, str], now: float) -> list[Bucket]:
    """Gives the rate limits that the headers describe in full, and that are partly used."""
    now = _instant(headers.get("date", "")) or now
    found = []
    for name, value in headers.items():
        if "remaining" in name and "limit" in name:
            limit = _number(headers.get(name.replace("remaining", "limit"), ""))
            remaining = _number(value)
            reset = _seconds(headers.get(name.replace("remaining", "reset"), ""), now)
            if limit and reset and remaining is not None and remaining < limit:
                found.append(Bucket("token" in name, limit, remaining, reset))
    return found


def retry_hint(headers: Mapping[str, str], text: str, now: float) -> float | None:
    """Gives the seconds that the headers or the error's text ask us to wait. `headers` has lower-case names."""
    now = _instant(headers.get("date", "")) or now
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    if (seconds := _seconds(headers.get("retry-after", ""), now)) is not None:
        return seconds
    if resets := _resets_of_empty_buckets(headers, now):
        return max(resets)
    return _duration(found[1]) if (found := _IN_WORDS.search(text.lower())) else None


def _resets_of_empty_buckets(headers: Mapping[str, str], now: float) -> list[float]:
    resets = (
        _seconds(value, now)
        for name, value in headers.items()
        if "reset" in name and "limit" in name and headers.get(name.replace("reset", "remaining"), "0") == "0"
    )
    return [reset for reset in resets if reset]  # Azure sends 0 and -1 for "unknown".


def _seconds(value: str, now: float) -> float | None:
    if (number := _number(value)) is not None:
        if number < 1e9:
            return number
        return max(0, (number / 1000 if number >= 1e12 else number) - now)  # An epoch, in either unit.
    if (instant := _instant(value)) is not None:
        return max(0, instant - now)
    return _duration(value) if re.fullmatch(rf"(?>{_PART} ?)+", value) else None


def _number(value: str) -> float | None:
    try:
        number = float(value)
    except ValueError:
        return None
    return number if math.isfinite(number) and number >= 0 else None


def _duration(text: str) -> float:
    return round(sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, text)), 6)


def _instant(value: str) -> float | None:
    for read in (datetime.fromisoformat, parsedate_to_datetime):
        try:
            moment = read(value)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except (ValueError, OverflowError):  # The value is not in this format.
            continue
    return None
