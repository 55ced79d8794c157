"""Counts and times the requests to a variant, which is one of an endpoint's models.

CloudWatch, Prometheus and the console all show these figures.
"""

import math

from msgspec import Struct, field

from trainshed.model.record import Record

_BUCKETS_PER_DOUBLING = 8


class Durations(Struct):
    """A histogram of durations in microseconds.

    The upper bound of bucket N is 2 ** (N / 8), so each bound is 9% above the one before.
    """

    count: int = 0
    total: float = 0
    minimum: float = 0
    maximum: float = 0
    buckets: dict[int, int] = {}  # How many are in each bucket, by its number.

    def add(self, duration_us: float) -> None:
        self.minimum = min(self.minimum, duration_us) if self.count else duration_us
        self.maximum = max(self.maximum, duration_us)
        self.count += 1
        self.total += duration_us
        bucket = math.ceil(math.log2(max(duration_us, 1)) * _BUCKETS_PER_DOUBLING)
        self.buckets[bucket] = self.buckets.get(bucket, 0) + 1

    def merge(self, other: "Durations") -> None:
        if not other.count:
            return
        self.minimum = min(self.minimum, other.minimum) if self.count else other.minimum
        self.maximum = max(self.maximum, other.maximum)
        self.count += other.count
        self.total += other.total
        for bucket, count in other.buckets.items():
            self.buckets[bucket] = self.buckets.get(bucket, 0) + count

    def percentile(self, percent: float) -> float | None:
        """Return a percentile, such as the median for 50, or None with no durations. It is at most 9% too high."""
        seen = 0
        for bucket in sorted(self.buckets):
            seen += self.buckets[bucket]
            if seen * 100 >= percent * self.count:
                return min(_bound_us(bucket), self.maximum)
        return None

    def count_up_to(self, bound_us: int) -> int:
        """Return how many durations are within a bound. That is exact for a power of two."""
        return sum(count for bucket, count in self.buckets.items() if _bound_us(bucket) <= bound_us)


class Tally(Struct):
    """The invocations of one variant in some period."""

    invocations: int = 0
    errors_4xx: int = 0  # The status is the model's, or trainshed's own if it refused the request.
    errors_5xx: int = 0  # Counted likewise. It includes the requests that got no answer.
    model_errors: int = 0  # How many of the 4xx and 5xx errors reached a model.
    model_latency: Durations = field(default_factory=Durations)
    # From a request's arrival until it is sent to the model. That includes the wait for a replica.
    overhead_latency: Durations = field(default_factory=Durations)

    @property
    def errors(self) -> int:
        return self.errors_4xx + self.errors_5xx

    def merge(self, other: "Tally") -> None:
        self.invocations += other.invocations
        self.errors_4xx += other.errors_4xx
        self.errors_5xx += other.errors_5xx
        self.model_errors += other.model_errors
        self.model_latency.merge(other.model_latency)
        self.overhead_latency.merge(other.overhead_latency)


class FailedInvocation(Record, frozen=True, kw_only=True):
    """The record of a request that failed. The request's body is not kept."""

    at: float
    variant: str
    code: str  # The error that the client got, such as ModelError.
    message: str
    model_status: int | None = None  # 0 if the model gave no answer, and None if it was not asked.
    job_id: str | None = None  # The replica, whose log has the traceback.
    content_type: str | None = None
    accept: str | None = None
    size_bytes: int = 0


def _bound_us(bucket: int) -> float:
    """Return the longest duration that falls in a bucket."""
    return math.pow(2, bucket / _BUCKETS_PER_DOUBLING)
