"""The figures of `GET /metrics`. No label holds anything that a client has sent."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from focusjax.apps.web.current import CurrentDesk
from focusjax.corpus.choices import Choices
from focusjax.corpus.outcomes import NO_FOCUS, VERDICTS, Usage

_SECONDS = 0.01, 0.03, 0.1, 0.3, 0.5, 1, 2, 3, 5, 10, 30


class Metrics:
    def __init__(self, desks: CurrentDesk, choices: Choices | None) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "focusjax_requests", "Requests.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "focusjax_request_seconds", "Latency.", ["route"], registry=registry, buckets=_SECONDS
        )
        waiting = Gauge("focusjax_queue", "Requests that wait for the model.", registry=registry)
        waiting.set_function(lambda: desks.get().waiting)
        if choices:
            registry.register(_Outcomes(desks, choices))

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def measuring(self, app: ASGIApp) -> ASGIApp:
        """Wraps the app, as middleware."""

        async def measured(scope: Scope, receive: Receive, send: Send) -> None:
            start, status = time.perf_counter(), 500

            async def noting_status(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, noting_status)
            finally:
                if scope["type"] == "http":
                    route = getattr(scope.get("route"), "path", "other")
                    self._requests.labels(route, status).inc()
                    self._seconds.labels(route).observe(time.perf_counter() - start)

        return measured


class _Outcomes(Collector):
    """Counts the record file. A choice can be taken back, so these are gauges."""

    def __init__(self, desks: CurrentDesk, choices: Choices) -> None:
        self._desks = desks
        self._choices = choices

    def collect(self) -> Iterator[GaugeMetricFamily]:
        focuses = self._desks.get().responder.focuses
        usage = Usage.of(
            outcome if outcome.focus in focuses else outcome.model_copy(update={"focus": NO_FOCUS})
            for outcome in self._choices.outcomes()
        )
        replies = GaugeMetricFamily(
            "focusjax_replies", "Recorded replies.", labels=["focus", "outcome"]
        )
        for focus, tally in usage.by_focus.items():
            for verdict in VERDICTS:
                replies.add_metric([focus, verdict], getattr(tally, verdict))
        yield replies
        total = usage.total
        yield GaugeMetricFamily("focusjax_characters", "Their characters.", total.characters)
        yield GaugeMetricFamily("focusjax_characters_saved", "Those not typed.", total.saved)
