"""Reads the outcome of replaying a stuck request three ways."""

from headway._types.records import Diagnosis, Trial

_CANNOT_PROVE = (
    "Each trial is one sample of one reply, and no tool ran. A different reply may be chance, or go wrong later. "
    "With a fresh context, the stuck call may be a sound first move."
)


def conclude(stronger: Trial, fresh: Trial, fresh_and_stronger: Trial) -> Diagnosis:
    match stronger.stuck, fresh.stuck, fresh_and_stronger.stuck:
        case False, False, _:
            cause = "the model and the context together: changing either one helped"
        case False, True, _:
            cause = "the model: the stronger one got past the same context"
        case True, False, _:
            cause = "the context: the same model did otherwise without it"
        case True, True, False:
            cause = "both the model and the context: only changing both helped"
        case True, True, True:
            cause = "the instructions and tools: neither a stronger model nor a fresh context helped"
        case _:
            cause = "nothing, because a trial's request failed"
    return Diagnosis(trials=(stronger, fresh, fresh_and_stronger), points_to=cause, cannot_prove=_CANNOT_PROVE)
