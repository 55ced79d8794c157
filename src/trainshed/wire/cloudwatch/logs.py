"""CloudWatch Logs: the jobs' output, read-only, in a group for each kind of job and for each endpoint."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

from aiohttp import web

from trainshed.model.account import ACCOUNT
from trainshed.model.inference.endpoints.records import LOG_GROUP_PREFIX
from trainshed.model.resources import JOB_KINDS
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.log_text import parse_filter
from trainshed.protocol.validation.shapes import Document, ServiceModel
from trainshed.service.access import Access
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.store.logs.index import Logs
from trainshed.store.logs.streams import Stream
from trainshed.wire.cloudwatch.log_pages import (
    MAX_PAGE_EVENTS,
    Bookmark,
    LogEvent,
    LogSearch,
    search_page,
    stream_page,
)
from trainshed.wire.http.call import Call, Route
from trainshed.wire.http.errors import AwsError
from trainshed.wire.http.json_rpc import invalid, json_response, operation_of

_MODEL = ServiceModel("logs")
_MAX_PAGE_STREAMS = 50
_MAX_MERGED_STREAMS = 100
_LAST = 10**18 - 1  # Beyond any time, id or offset.
_NUMBER = "([0-9]{1,18})"
_GROUPS = sorted(kind.log_group for kind in JOB_KINDS if kind.log_group)
_GROUP_ARN_PREFIX = re.compile(rf"^arn:aws[a-z-]*:logs:[a-z0-9-]+:{ACCOUNT}:log-group:")

Handler = Callable[[Document, str], Document]  # It is given the request and the region.


@dataclass
class LogsApi:
    """Lists log groups and streams, and reads and searches their events."""

    endpoints: Endpoints
    logs: Logs

    @cached_property
    def operations(self) -> dict[str, tuple[Access, Handler]]:
        """Each operation's access class and handler, by its name."""
        return {
            "DescribeLogGroups": (Access.ANY_KEY, self._describe_groups),
            "DescribeLogStreams": (Access.ANY_KEY, self._describe_streams),
            "GetLogEvents": (Access.ANY_KEY, self._get_events),
            "FilterLogEvents": (Access.ANY_KEY, self._filter_events),
        }

    def route(self, call: Call) -> Route:
        operation = operation_of(call, self.operations, service="logs")
        return Route(operation, self.operations[operation][0], partial(self._answer, operation))

    async def _answer(self, operation: str, call: Call) -> web.Response:
        _, handler = self.operations[operation]
        try:
            request = _MODEL.parse(operation, call.body).request
            return json_response(handler(request, call.region))
        except InvalidRequest as error:
            raise invalid(error, "InvalidParameterException") from None

    def _describe_groups(self, request: Document, region: str) -> Document:
        _refuse_both(request, "logGroupNamePrefix", "logGroupNamePattern")
        if request.get("logGroupClass", "STANDARD") != "STANDARD":
            return {"logGroups": []}
        # `routers` has an entry under the name of every endpoint.
        of_endpoints = {LOG_GROUP_PREFIX + name for name in self.endpoints.routers}
        existing = sorted({*_GROUPS, *of_endpoints, *self.logs.groups()})
        named = {_group_name(identifier) for identifier in request.get("logGroupIdentifiers", existing)}
        groups = [
            group
            for group in existing
            if group in named
            and group.startswith(request.get("logGroupNamePrefix", ""))
            and request.get("logGroupNamePattern", "") in group
        ]
        return {"logGroups": [self._group(group, region) for group in groups]}

    def _group(self, name: str, region: str) -> Document:
        # No group has a record of its own. Its time of creation is that of the stream that has been silent longest.
        quietest = self.logs.list_streams(name, prefix="", limit=1, by_activity=True)
        return {
            "logGroupName": name,
            "creationTime": quietest[0].created_ms if quietest else 0,
            "metricFilterCount": 0,
            "arn": f"{_group_arn(name, region)}:*",
            "logGroupArn": _group_arn(name, region),
            "storedBytes": self.logs.disk_use_bytes(name),
            "logGroupClass": "STANDARD",
        }

    def _describe_streams(self, request: Document, region: str) -> Document:
        group = self._requested_group(request)
        by_activity = request.get("orderBy") == "LastEventTime"
        if by_activity and "logStreamNamePrefix" in request:
            raise InvalidRequest("Cannot order by LastEventTime with a logStreamNamePrefix.")
        # A token reads TIME/NAME, of the last stream on the previous page.
        token = _read_token(request, f"{_NUMBER}/(.+)")
        limit = request.get("limit", _MAX_PAGE_STREAMS)
        streams = self.logs.list_streams(
            group,
            request.get("logStreamNamePrefix", ""),
            limit + 1,
            by_activity=by_activity,
            descending=request.get("descending", False),
            after=(int(token[1]), token[2]) if token else None,
        )
        listing: Document = {"logStreams": [_stream(stream, region) for stream in streams[:limit]]}
        # Only when more follow: SDK v2 asks again for as long as it sees a token, without passing it.
        if len(streams) > limit:
            listing["nextToken"] = f"{streams[limit - 1].last_ms}/{streams[limit - 1].name}"
        return listing

    def _get_events(self, request: Document, _region: str) -> Document:
        """Return a page of one stream. A token is a position between events, so it stays valid as the log grows."""
        group = self._requested_group(request)
        stream = self.logs.stream_named(group, request["logStreamName"])
        if stream is None:
            raise AwsError("ResourceNotFoundException", "The specified log stream does not exist.")
        # The page lies between these two offsets in the stream. It starts at `origin`, and goes one way from there.
        low = self.logs.offset_at(stream, request.get("startTime", 0))
        high = self.logs.offset_at(stream, request.get("endTime", _LAST))
        if token := _read_token(request, f"([fb])/{_NUMBER}"):  # Forward or backward, and from where.
            backward = token[1] == "b"
            origin = int(token[2])
        else:
            backward = not request.get("startFromHead", False)
            origin = high if backward else low
        if backward:
            high = min(high, origin)
        else:
            low = max(low, origin)
        events = stream_page(
            self.logs, stream, low, high, request.get("limit", MAX_PAGE_EVENTS), backward=backward
        )
        return {
            "events": [_event(event) for event in events],
            "nextForwardToken": f"f/{events[-1].position + 1 if events else origin:018}",
            "nextBackwardToken": f"b/{events[0].position if events else origin:018}",
        }

    def _filter_events(self, request: Document, _region: str) -> Document:
        """Return a page of matching events. `_search_start` describes the token."""
        group = self._requested_group(request)
        _refuse_both(request, "logStreamNames", "logStreamNamePrefix")
        token = _read_token(request, "([fb])" + f"/{_NUMBER}" * 4)
        search = LogSearch(
            streams=self._searched_streams(group, request),
            log_group=group,
            prefix=request.get("logStreamNamePrefix", ""),
            matches=parse_filter(request.get("filterPattern", "")),
            start_ms=request.get("startTime", 0),
            end_ms=request.get("endTime", _LAST),
            backward=token[1] == "b" if token else not request.get("startFromHead", True),
        )
        start = _search_start(search, token)
        if start is None:
            return {"events": [], "searchedLogStreams": []}

        events, next_start = search_page(self.logs, search, start, request.get("limit", MAX_PAGE_EVENTS))
        found = [
            {
                **_event(event),
                "logStreamName": event.stream.name,
                "eventId": f"{event.stream.id}{event.position:018}",
            }
            for event in events
        ]
        page: Document = {"events": found, "searchedLogStreams": []}
        if next_start is not None:
            direction = "b" if search.backward else "f"
            page["nextToken"] = "/".join(map(str, (direction, *next_start.cursor, next_start.skip)))
        return page

    def _searched_streams(self, group: str, request: Document) -> list[Stream] | None:
        """Return the streams to search.

        It is None when there are so many that one pass over all output is cheaper than merging them.
        """
        if "logStreamNames" in request:
            return [
                stream
                for name in set(request["logStreamNames"])
                if (stream := self.logs.stream_named(group, name))
            ]
        streams = self.logs.list_streams(
            group, request.get("logStreamNamePrefix", ""), _MAX_MERGED_STREAMS + 1
        )
        return streams if len(streams) <= _MAX_MERGED_STREAMS else None

    def _requested_group(self, request: Document) -> str:
        """Return the name of the group that the request is about. Refuses one that does not exist."""
        _refuse_both(request, "logGroupName", "logGroupIdentifier")
        identifier = request.get("logGroupName") or request.get("logGroupIdentifier")
        if identifier is None:
            raise InvalidRequest("One of logGroupName and logGroupIdentifier is required.")
        group = _group_name(identifier)
        if group not in _GROUPS and not self._is_of_endpoint(group):
            raise AwsError(
                "ResourceNotFoundException",
                f"The specified log group does not exist. Jobs log to {' and '.join(_GROUPS)},"
                f" and an endpoint to {LOG_GROUP_PREFIX}NAME.",
            )
        return group

    def _is_of_endpoint(self, group: str) -> bool:
        """Return whether the group is that of an endpoint, or of a deleted one whose logs are still kept."""
        if not group.startswith(LOG_GROUP_PREFIX):
            return False
        name = group.removeprefix(LOG_GROUP_PREFIX)
        return name in self.endpoints.routers or bool(self.logs.list_streams(group, prefix="", limit=1))


def _search_start(search: LogSearch, token: re.Match[str] | None) -> Bookmark | None:
    """Return where a search begins or goes on, or None if its token is past the range of times.

    A token reads DIRECTION/TIME/STREAM/OFFSET/SKIP. The direction is f for forward or b for backward. The next three
    locate a stored chunk of output, and SKIP is how many of that chunk's events earlier pages have dealt with.
    A token from before the range counts as no token.
    """
    if token:
        at_ms, stream_id, offset, skip = map(int, token.groups()[1:])
        if search.start_ms <= at_ms <= search.end_ms:
            return Bookmark((at_ms, stream_id, offset), skip)
        is_past_the_range = at_ms < search.start_ms if search.backward else at_ms > search.end_ms
        if is_past_the_range:
            return None
    if search.backward:
        return Bookmark((search.end_ms, _LAST, _LAST))
    return Bookmark((search.start_ms, 0, 0))


def _group_name(identifier: str) -> str:
    """Return the name of a group that is given by its name or its ARN."""
    return _GROUP_ARN_PREFIX.sub("", identifier).removesuffix(":*")


def _refuse_both(request: Document, first: str, second: str) -> None:
    if first in request and second in request:
        raise InvalidRequest(f"{first} and {second} are mutually exclusive.")


def _read_token(request: Document, pattern: str) -> re.Match[str] | None:
    """Return the match of the request's nextToken, or None if it has none. Refuses one of another form."""
    if "nextToken" not in request:
        return None
    token = re.fullmatch(pattern, request["nextToken"])
    if token is None:
        raise InvalidRequest("The specified nextToken is invalid.")
    return token


def _group_arn(group: str, region: str) -> str:
    return f"arn:aws:logs:{region}:{ACCOUNT}:log-group:{group}"


def _stream(stream: Stream, region: str) -> Document:
    described = {
        "logStreamName": stream.name,
        "creationTime": stream.created_ms,
        "arn": f"{_group_arn(stream.log_group, region)}:log-stream:{stream.name}",
        "storedBytes": stream.size_bytes,
    }
    if stream.first_ms is not None:
        described["firstEventTimestamp"] = stream.first_ms
        described["lastEventTimestamp"] = described["lastIngestionTime"] = stream.last_ms
    return described


def _event(event: LogEvent) -> Document:
    return {"timestamp": event.at_ms, "message": event.message, "ingestionTime": event.at_ms}
