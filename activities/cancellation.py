"""Tells why an activity was cancelled."""

from temporalio import activity


def asked_by_workflow() -> bool:
    """As opposed to its worker stopping, or the server losing sight of it."""
    details = activity.cancellation_details()
    return details is not None and details.cancel_requested
