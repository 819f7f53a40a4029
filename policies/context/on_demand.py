"""Ranks the tools on demand for a query, and decides which of those that were found are offered."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from headway._types.settings import ToolSpec
from headway.policies.context.sizing import tokens

FIND_TOOLS = "find_tools"
MAX_MATCHES = 5
MAX_REMEMBERED = 500  # Of the names that a conversation has found, repeats included.

_NAME_WEIGHT = 3  # A word in a tool's name counts as this many in its description.
_DESCRIPTION_CHARS = 2000
_SHARE_OF_THE_BEST = 0.4  # A weaker match would change the offered tools, and so cost the prompt cache, for little.
_SATURATION = 1.2  # BM25's usual k1 and b.
_LENGTH_PENALTY = 0.75
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W_\u3040-\u30ff\u4e00-\u9fff]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_FILLERS = {"a", "an", "and", "for", "from", "in", "is", "it", "my", "of", "on", "or", "the", "to", "tool", "with"}


def ranked(query: str, tools: Sequence[ToolSpec]) -> list[ToolSpec]:
    """Gives the best matches by BM25, the best first. A query of nothing but tools' names gives just those."""
    by_name = {tool.name: tool for tool in tools}
    asked = dict.fromkeys(re.findall(r"[\w-]+", query))
    if asked and all(name in by_name and len(_WORD.findall(_CAMEL_HUMP.sub(" ", name))) > 1 for name in asked):
        return [by_name[name] for name in asked][: 4 * MAX_MATCHES]
    scores = _scores(set(_words(query)), tools)
    cutoff = max(scores.values(), default=0) * _SHARE_OF_THE_BEST
    matches = [name for name, score in scores.items() if score > cutoff or name in asked]
    matches.sort(key=lambda name: (name not in asked, -scores[name]))
    return [by_name[name] for name in matches[:MAX_MATCHES]]


def offered(found: Sequence[str], specs: Mapping[str, ToolSpec], room: int, max_tokens: float) -> list[ToolSpec]:
    """Gives the found tools in the order in which each was first found, so that finding one again changes nothing.

    If they do not all fit, those that were found most recently are kept.
    """
    kept: set[str] = set()
    for name in dict.fromkeys(reversed(found)):
        if name in specs:
            max_tokens -= tokens(specs[name].model_dump_json())
            if len(kept) >= room or (kept and max_tokens < 0):
                break
            kept.add(name)
    return [specs[name] for name in dict.fromkeys(found) if name in kept]


def topics(names: Collection[str], max_chars: int) -> str:
    """Sums up a catalogue in a line: its names if they fit, and otherwise their commonest words."""
    if len(listed := ", ".join(names)) <= max_chars:
        return listed
    counts = Counter(word.lower() for name in names for word in _WORD.findall(_CAMEL_HUMP.sub(" ", name)))
    common = ", ".join(word for word, _ in counts.most_common() if not word.isdigit())
    return common if len(common) <= max_chars else common[:max_chars].rpartition(",")[0]


def _scores(wanted: set[str], tools: Sequence[ToolSpec]) -> dict[str, float]:
    documents = {
        tool.name: Counter(_words(tool.name) * _NAME_WEIGHT + _words(tool.description[:_DESCRIPTION_CHARS]))
        for tool in tools
    }
    average_length = sum(words.total() for words in documents.values()) / max(len(documents), 1) or 1
    having = Counter(word for words in documents.values() for word in wanted & words.keys())
    rarity = {word: math.log(1 + (len(documents) - count + 0.5) / (count + 0.5)) for word, count in having.items()}
    scores = {}
    for name, words in documents.items():
        damping = _SATURATION * (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * words.total() / average_length)
        scores[name] = sum(
            rarity[word] * words[word] / (words[word] + damping) for word in sorted(wanted & words.keys())
        )
    return scores


def _words(text: str) -> list[str]:
    """Splits names and prose alike, and drops English endings, so that "closing issues" matches `closeIssue`."""
    words = (word.lower() for word in _WORD.findall(_CAMEL_HUMP.sub(" ", text)))
    return [_stem(word) for word in words if word not in _FILLERS]


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    from snowballstemmer import stemmer  # Slow to import.

    return str(stemmer("english").stemWord(word))  # A stemmer has state, so threads cannot share one.
