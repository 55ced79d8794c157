"""Saves a log's events in the forms that people's tools give them.

An event is a dict with `timestamp` in milliseconds and `message`. Each form takes a list of them, oldest first.
"""

import csv
import gzip
import html
import io
import json
import pprint
from datetime import datetime, timezone

import yaml

STREAM = "fit-1/algo-1-1709287200"


def _written(event, separator=" "):
    moment = datetime.fromtimestamp(event["timestamp"] / 1000, timezone.utc).replace(tzinfo=None)
    return moment.isoformat(separator, "milliseconds")


def _text(events):
    return "".join(f"{event['message']}\n" for event in events)


def _answer(events):
    listed = [event | {"ingestionTime": event["timestamp"] + 900} for event in events]
    return {"events": listed, "nextForwardToken": "f/3811/s", "nextBackwardToken": "b/3810/s"}


def _filtered(events):
    listed = [{"logStreamName": STREAM, **event, "eventId": "3" * 56} for event in events]
    return {"events": listed, "searchedLogStreams": []}


def _insights(events):
    return [
        {
            "@timestamp": _written(event),
            "@message": event["message"],
            "@logStream": STREAM,
            "@log": "1:/aws/fit",
        }
        for event in reversed(events)
    ]


def _query_results(events):
    rows = [[{"field": name, "value": value} for name, value in row.items()] for row in _insights(events)]
    return {
        "queryLanguage": "CWLI",
        "results": rows,
        "statistics": {"recordsMatched": 1},
        "status": "Complete",
    }


def _csv(rows, columns=None, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, columns or list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _rounded(events):
    return [event | {"timestamp": "1.70929E+12"} for event in events]


def _cli_table(events):
    rule = "|+---------------+----------+---------------+|\n"
    top = "-----\n|  GetLogEvents  |\n+----+\n|  nextForwardToken |  f/3811/s  |\n+----+\n||  events  ||\n"
    rows = "".join(f"||  1709287200900|  {e['message']}  |  {e['timestamp']}  ||\n" for e in events)
    return f"{top}{rule}|| ingestionTime |  message |   timestamp   ||\n{rule}{rows}{rule}"


def _markdown(events):
    rows = (f"| {_written(e)} | {e['message'].replace('|', chr(92) + '|')} |\n" for e in reversed(events))
    return "| @timestamp | @message |\n| --- | --- |\n" + "".join(rows)


def _in_halves(events):
    """Yield each line in two parts, as a container runtime divides long ones: its time, text and whether it ends."""
    for event in events:
        for line in event["message"].split("\n"):
            yield f"{_written(event, 'T')}Z", line[: len(line) // 2], False
            yield f"{_written(event, 'T')}Z", line[len(line) // 2 :], True


def _docker(events):
    return _json_lines(
        {"log": f"{text}\n" if ends else text, "stream": "stderr", "time": time}
        for time, text, ends in _in_halves(events)
    )


def _json_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def _notebook(events):
    output = {"output_type": "stream", "name": "stdout", "text": _text(events).splitlines(keepends=True)}
    cell = {"cell_type": "code", "source": ["# MemoryError: not this one\n", "fit()"], "outputs": [output]}
    return {"cells": [{"cell_type": "markdown", "source": ["Killed"]}, cell], "nbformat": 4}


def _web_page(events):
    spans = "".join(f'<span class="ansi-blue-fg">{html.escape(e["message"])}</span>\n' for e in events)
    return (
        "<!DOCTYPE html>\n<html><head><title>fit</title><script>throw 'TypeError: no'</script></head><body>"
        '<div class="jp-InputArea"><div><pre>MemoryError: not this one</pre></div></div>'
        f'<div class="jp-OutputArea"><pre>{spans}</pre></div></body></html>'
    )


def _gzip_in_two(events):
    text = _text(events).encode()
    return gzip.compress(text[:40]) + gzip.compress(text[40:])


EXPORTS = {
    "get-log-events": lambda events: json.dumps(_answer(events), indent=4),
    "get-log-events on one line": lambda events: json.dumps(_answer(events)),
    "two pages": lambda events: json.dumps(_answer(events[:2])) + "\n" + json.dumps(_answer(events[2:])),
    "filter-log-events": lambda events: json.dumps(_filtered(events), indent=4),
    "query for messages": lambda events: json.dumps([event["message"] for event in events], indent=4),
    "query for pairs": lambda events: json.dumps([list(event.values()) for event in events], indent=4),
    "jq": lambda events: "\n".join(json.dumps(event, indent=2) for event in events),
    "json lines": _json_lines,
    "output text": lambda events: (
        "b/3810/s\tf/3811/s\n"
        + "".join(f"EVENTS\t1709287200900\t{e['message']}\t{e['timestamp']}\n" for e in events)
    ),
    "output table": _cli_table,
    "output yaml": lambda events: yaml.dump(_answer(events), Dumper=yaml.CDumper),
    "boto3 printed": lambda events: str(_answer(events)),
    "boto3 pretty": lambda events: pprint.pformat({"ResponseMetadata": {}} | _answer(events)),
    "console csv": _csv,
    "csv in another order": lambda events: _csv(events, ["message", "note", "timestamp", ""]),
    "csv with semicolons": lambda events: "sep=;\r\n" + _csv(events, delimiter=";"),
    "mac csv": lambda events: _csv(events, lineterminator="\r", quoting=csv.QUOTE_ALL),
    "excel csv": lambda events: _csv(_rounded(events)).encode("utf-8-sig"),
    "excel tabs": lambda events: _csv(_rounded(events), delimiter="\t").encode("utf-16"),
    "insights csv": lambda events: _csv(_insights(events)),
    "insights json": lambda events: json.dumps(_insights(events), indent=4),
    "insights markdown": _markdown,
    "get-query-results": lambda events: json.dumps(_query_results(events), indent=4),
    "get-query-results yaml": lambda events: yaml.dump(_query_results(events), Dumper=yaml.CDumper),
    "docker": _docker,
    "kubernetes node": lambda events: "".join(
        f"{time} stderr {'F' if ends else 'P'} {text}\n" for time, text, ends in _in_halves(events)
    ),
    "google cloud": lambda events: json.dumps(
        [{"textPayload": e["message"], "timestamp": f"{_written(e, 'T')}Z"} for e in reversed(events)],
        indent=2,
    ),
    "notebook": lambda events: json.dumps(_notebook(events), indent=1),
    "notebook on one line": lambda events: json.dumps(_notebook(events)),
    "notebook as html": _web_page,
    "gzip": _gzip_in_two,
    "gzipped csv": lambda events: gzip.compress(_csv(events).encode()),
}
