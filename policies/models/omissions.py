"""Finds the least that a request must do without, when a model refuses one of its files or its earlier reasoning.

A provider seldom says which file it refuses. So the step is asked again, with other files left out each time. The
reply that comes at last remembers what was left out, and so do all later requests to that model.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations, islice

from headway._types.failure import ErrorClass, Failure, Feature, Suspect
from headway._types.files import FileKind, FileRef
from headway._types.prompt import Exchange, files_of
from headway._types.records import Omitted, Reply
from headway.policies.context.transcript import Context, Unit

_FILE_KINDS: tuple[FileKind, ...] = ("image", "pdf")
_MAX_COMBINATIONS = 31  # Five files have this many, so the search among up to five is complete.
_BAD_REASONING = re.compile(
    r"encrypted.content|(invalid|corrupt\w*|bad) \W?(thought.|thinking.)?signature|thought.signature is (not |in)valid"
    r"|(thinking|reasoning)\W? blocks? .{0,80}cannot be modified"
    r"|signature.{0,40}(different|another) (conversation|org)",
    re.IGNORECASE,
)
# The model takes no file of the kind. "Unsupported image" is not among these, since it is also said of a damaged one.
_TAKES_NONE = re.compile(
    r"(not|n't) support (images?|vision|multi|pdfs?|documents?|files?)(?! (format|type|size))|not a multi|no endpoints"
    r"|(input|_url|images|documents|vision) (is|are) (not|only) supported|only supports? text|must be a string"
    r"|missing data required|unknown variant",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Reduced:
    """A context without the files and the reasoning that one request leaves out."""

    context: Context
    omitted: Omitted | None
    untried: frozenset[Suspect]  # For each of these, a further request could leave out something else.
    names: tuple[str, ...] = ()  # Of the files that no earlier step left out.


@dataclass(frozen=True)
class _Guess:
    digests: frozenset[str]
    is_exact: bool = True  # Every smaller set has been tried, so each of these is at fault if the request is answered.


@dataclass(frozen=True)
class _EarlierReplies:
    """What one model's earlier replies in a context show. A position is an index into the context's units."""

    replies: list[tuple[int, Reply]]  # Each with its position.

    @cached_property
    def omissions(self) -> list[tuple[int, Omitted]]:
        return [(at, reply.omitted) for at, reply in self.replies if reply.omitted]

    @property
    def last_position(self) -> int:
        return self.replies[-1][0] if self.replies else -1

    def has_refused(self, file: FileRef) -> bool:
        return any(file.digest in omitted.files for _, omitted in self.omissions)

    def leaves_out(self, position: int, file: FileRef) -> bool:
        """A refused file is left out everywhere. One that was only doubted is tried again if it comes again."""
        return self.has_refused(file) or any(
            file.digest in omitted.doubted and position < at for at, omitted in self.omissions
        )


@dataclass(frozen=True)
class _FileOmissions:
    """The files that one request leaves out."""

    refused: set[str]  # The digests of the files that are at fault, if the request is answered.
    doubted: set[str]  # The digests of files that are left out together, of which some may be sound.
    hidden: set[tuple[int, str]]  # Each place where a file is left out, as a record's id and a digest.
    untried: set[Suspect]
    names: tuple[str, ...]

    def why_not(self, unit: Unit, file: FileRef) -> str | None:
        if (unit.record.id, file.digest) not in self.hidden:
            return None
        or_another = "" if file.digest in self.refused else ", or a file that came with it"
        return f"the model's provider refused it{or_another}"


def reduce(context: Context, model: str, suspects: Sequence[Suspect], damaged: Collection[str] = ()) -> Reduced:
    """Gives the context for the model's next request.

    `suspects` has an entry for each of the step's refusals. `damaged` holds digests of files that do not decode.
    """
    earlier = _EarlierReplies([(at, reply) for at, reply in _replies(context) if reply.model == model])
    files = _files_to_omit(context, earlier, suspects, damaged)
    drops_reasoning = "reasoning" in suspects
    if drops_reasoning:
        reasoning_from = len(context.units)
    else:
        reasoning_from = max((at for at, omitted in earlier.omissions if omitted.reasoning), default=0)

    untried = set(files.untried)
    if any(at >= reasoning_from and _has_reasoning(reply) for at, reply in earlier.replies):
        untried.add("reasoning")

    omitted = Omitted(
        files=tuple(sorted(files.refused)), doubted=tuple(sorted(files.doubted)), reasoning=drops_reasoning
    )
    return Reduced(
        context=_without_reasoning(context.showing(files.why_not) if files.hidden else context, reasoning_from),
        omitted=None if omitted == Omitted() else omitted,
        untried=frozenset(untried),
        names=files.names,
    )


def _files_to_omit(
    context: Context, earlier: _EarlierReplies, suspects: Sequence[Suspect], damaged: Collection[str]
) -> _FileOmissions:
    """Combines the files that earlier steps left out with this step's current guesses."""
    files = [(at, file) for at, unit in enumerate(context.units) for file in files_of(unit.item)]
    candidates = [(at, file) for at, file in files if not earlier.leaves_out(at, file)]
    guesses, untried = _current_guesses(candidates, earlier.last_position, suspects, damaged)
    # Each reply lists the refused files again, since a compaction may take away the reply that first listed them.
    refused = {file.digest for _, file in files if earlier.has_refused(file)}
    refused.update(*(guess.digests for guess in guesses if guess.is_exact))
    doubted = {digest for guess in guesses if not guess.is_exact for digest in guess.digests}
    left_out = refused | doubted
    hidden = {
        (context.units[at].record.id, file.digest)
        for at, file in files
        if file.digest in left_out or earlier.leaves_out(at, file)
    }
    names = tuple(file.name for _, file in candidates if file.digest in left_out)
    return _FileOmissions(refused, doubted, hidden, untried, names)


def _current_guesses(
    candidates: Sequence[tuple[int, FileRef]], answered_at: int, suspects: Sequence[Suspect], damaged: Collection[str]
) -> tuple[list[_Guess], set[Suspect]]:
    """Gives the guess that each kind of file has reached, and the kinds that have more. Each refusal moves one on."""
    current: list[_Guess] = []
    untried: set[Suspect] = set()
    for kind in _FILE_KINDS:
        guesses = _guesses([(at, file.digest) for at, file in candidates if file.kind == kind], answered_at, damaged)
        refusals = suspects.count(kind)
        current += guesses[:refusals][-1:]
        if refusals < len(guesses):
            untried.add(kind)
    return current, untried


def suspect_in(failure: Failure, refused: Feature | None, untried: Collection[Suspect]) -> Suspect | None:
    """Says what to leave out next. `refused` is the feature that the failure names, if it names one."""
    suspect: Suspect | None = None
    if failure.error_class is ErrorClass.BAD_REQUEST and _BAD_REASONING.search(failure.message):
        suspect = "reasoning"
    elif "image_content_policy_violation" in failure.message:
        suspect = "image"
    elif refused in ("image", "pdf") and not _TAKES_NONE.search(failure.message):
        suspect = "image" if refused == "image" else "pdf"
    return suspect if suspect in untried else None


def _guesses(files: Sequence[tuple[int, str]], answered_at: int, damaged: Collection[str]) -> list[_Guess]:
    """The sets of files to leave out, the likeliest first. A new file has come since the model last answered."""
    broken = frozenset(digest for _, digest in files if digest in damaged)
    sound = {digest: at for at, digest in reversed(files) if digest not in broken}  # Newest first.
    new = [digest for digest, at in sound.items() if at >= answered_at]
    old = [digest for digest, at in sound.items() if at < answered_at]
    smallest_first = chain.from_iterable(combinations(new, size) for size in range(1, len(new) + 1))
    guesses = [_Guess(broken)] if broken else []
    guesses += (_Guess(broken.union(some)) for some in islice(smallest_first, _MAX_COMBINATIONS))
    if 2 ** len(new) - 1 > _MAX_COMBINATIONS:
        guesses.append(_Guess(broken.union(new), is_exact=False))
    return [*guesses, *(_Guess(broken | {digest}) for digest in old)]


def _replies(context: Context) -> list[tuple[int, Reply]]:
    return [(at, unit.item.reply) for at, unit in enumerate(context.units) if isinstance(unit.item, Exchange)]


def _has_reasoning(reply: Reply) -> bool:
    return bool(reply.native or reply.reasoning or any(call.extra for call in reply.calls))


def _without_reasoning(context: Context, before: int) -> Context:
    def plain(unit: Unit) -> Unit:
        if not isinstance(unit.item, Exchange):
            return unit
        reply = unit.item.reply
        calls = tuple(call.but(extra=None) for call in reply.calls)
        return replace(unit, item=replace(unit.item, reply=reply.but(native=None, reasoning={}, calls=calls)))

    return replace(context, units=(*map(plain, context.units[:before]), *context.units[before:])) if before else context
