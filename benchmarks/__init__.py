"""The benchmark that `tools/bench` runs and `docs/performance.md` describes. It is not in the wheel."""


class Failure(Exception):
    """A row could not be measured, or the cluster's answer was wrong."""
