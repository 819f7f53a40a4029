"""Finds the least that a request must do without, when a model refuses one of its files or its earlier reasoning.

A provider seldom says which file it refuses. So the step is asked again, with another file left out each time. The
reply that comes at last remembers what was left out, and so do all later requests to that model.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from headway._types.failure import ErrorClass, Failure, Feature, Suspect
from headway._types.files import FileKind, FileRef
from headway._types.prompt import Exchange, files_of
from headway._types.records import Omitted, Reply
from headway.policies.context.transcript import Context, Unit

_FILE_KINDS: tuple[FileKind, ...] = ("image", "pdf")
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
class Trial:
    """One request's omissions."""

    context: Context
    omitted: Omitted | None
    untried: frozenset[Suspect]  # For each of these, a further request could leave out something else.


def trial(context: Context, model: str, suspects: Sequence[Suspect], damaged: Collection[str] = ()) -> Trial:
    """`suspects` has an entry for each of the step's refusals. `damaged` holds digests of files that do not decode."""
    own = [(at, reply) for at, reply in _replies(context) if reply.model == model]
    remembered = {digest for _, reply in own if reply.omitted for digest in reply.omitted.files}
    answered_at = own[-1][0] if own else -1
    files = [(at, file) for at, unit in enumerate(context.units) for file in files_of(unit.item)]

    refused = remembered & {file.digest for _, file in files}
    untried: set[Suspect] = set()
    for kind in _FILE_KINDS:
        candidates = [(at, file.digest) for at, file in files if file.kind == kind and file.digest not in remembered]
        guesses = _guesses(candidates, answered_at, damaged)
        tried = min(suspects.count(kind), len(guesses))
        if tried:
            refused |= guesses[tried - 1]
        if tried < len(guesses):
            untried.add(kind)

    drops_reasoning = "reasoning" in suspects
    dropped_before = max((at for at, reply in own if reply.omitted and reply.omitted.reasoning), default=0)
    if drops_reasoning:
        dropped_before = len(context.units)
    if any(at >= dropped_before and _has_reasoning(reply) for at, reply in own):
        untried.add("reasoning")

    def why_not(_: Unit, file: FileRef) -> str | None:
        return "the model's provider refused it" if file.digest in refused else None

    shown = _without_reasoning(context.showing(why_not) if refused else context, dropped_before)
    omitted = Omitted(files=tuple(sorted(refused)), reasoning=drops_reasoning) if refused or drops_reasoning else None
    return Trial(shown, omitted, frozenset(untried))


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


def _guesses(files: Sequence[tuple[int, str]], answered_at: int, damaged: Collection[str]) -> list[frozenset[str]]:
    """The sets of files to leave out, the likeliest first. A new file has come since the model last answered."""
    broken = frozenset(digest for _, digest in files if digest in damaged)
    new = [digest for at, digest in reversed(files) if at >= answered_at]
    old = [digest for at, digest in reversed(files) if at < answered_at]
    further = [[], *([digest] for digest in new), new, *([digest] for digest in old)]
    return [guess for guess in dict.fromkeys(broken.union(digests) for digests in further) if guess]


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
