"""The same service through other people's keys."""

import json
import urllib.error
import urllib.request

from support.shed import unique
from trainshed.client.service.connection import Connection


def holder_of(shed, key):
    """The same service, through another key."""
    other = object.__new__(type(shed))
    variables = {**shed.env, "TRAINSHED_URL": shed.endpoint, "TRAINSHED_KEY": key}
    connection = Connection(shed.endpoint, *key.split(":"), "us-east-1")
    vars(other).update(vars(shed), env=variables, connection=connection, _clients={})
    return other


def invite(shed, *flags):
    name = unique("key")
    made = json.loads(shed.cli("keys", "create", name, "--json", *flags, check=True).stdout)
    return name, holder_of(shed, made["key"])


def browser_of(shed):
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )

    def call(path, body=None):
        url = f"{shed.endpoint}/_trainshed/console/api/{path}"
        try:
            return json.load(opener.open(urllib.request.Request(url, body, {"Origin": shed.endpoint})))
        except urllib.error.HTTPError as error:
            with error:
                return error.code

    call("session", shed.connection.call_api("POST", "/_trainshed/console-link")["ticket"].encode())
    return call
