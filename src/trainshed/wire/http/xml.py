"""Writes XML answers from plain dictionaries, and reads the XML of S3's requests.

S3 answers in XML, and so do the services that speak AWS's query protocol, such as STS and IAM.
"""

import re
from collections.abc import Mapping
from datetime import datetime, timezone
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from aiohttp import web

DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
MAX_DEPTH = 16
MAX_TAGS = 200_000  # Each costs some hundred bytes of memory, however short it is.

# Control characters are escaped too, as in `&#xd;`, since parsers turn a bare carriage return into a line feed.
_NEEDS_ESCAPE = re.compile("[&<>\x00-\x1f\ufffe\uffff]")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def xml_response(root: str, content: object, *, namespace: str = "", status: int = 200) -> web.Response:
    document = DECLARATION + element(root, content, namespace=namespace)
    return web.Response(body=document.encode(errors="replace"), status=status, content_type="application/xml")


def element(name: str, content: object, *, namespace: str = "") -> str:
    """Return the XML of an element. A mapping gives children, a list repeats it, and None leaves it out."""
    if content is None:
        return ""
    if isinstance(content, list):
        return "".join([element(name, item) for item in content])
    if isinstance(content, bool):
        inner = "true" if content else "false"
    elif isinstance(content, str | int | float):
        inner = _NEEDS_ESCAPE.sub(_escape, str(content))
    elif isinstance(content, Mapping):
        inner = "".join([element(child, value) for child, value in content.items()])
    else:
        raise TypeError(f"{name} cannot hold a {type(content).__name__}.")
    opening = f'{name} xmlns="{namespace}"' if namespace else name
    return f"<{opening}>{inner}</{name}>"


def parse(content: bytes) -> Element:
    """Return a document's root, without attributes or namespaces. Raises ValueError.

    It uses expat directly. ElementTree's parsers, defusedxml's too, copy the namespace into each element's
    name, so a request with a long namespace could use up the memory.
    """
    if content.count(b"<") > MAX_TAGS:
        raise ValueError(f"it has over {MAX_TAGS:,} tags")
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    opened: list[str] = []

    def start(name: str, _attributes: object) -> None:
        opened.append(name.rpartition(":")[2])  # `s3:Key` becomes `Key`.
        if len(opened) > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        builder.start(opened[-1], {})

    def refuse_dtd(*_: object) -> None:
        # A document type definition (DTD) can define entities that expand to a huge size.
        raise ValueError("it has a DTD")

    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = refuse_dtd
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _name: builder.end(opened.pop())
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(content, True)  # True says that no more content follows.
    except (expat.ExpatError, LookupError) as error:  # An unknown encoding raises LookupError.
        raise ValueError(str(error)) from None
    return builder.close()


def iso_time(epoch_s: float) -> str:
    """Return a time in the form 2024-05-01T12:30:59.000Z.

    It has whole seconds, so that a listing agrees with the Last-Modified header.
    """
    return datetime.fromtimestamp(int(epoch_s), timezone.utc).isoformat()[:19] + ".000Z"


def _escape(match: re.Match[str]) -> str:
    return _ENTITIES.get(match[0]) or f"&#x{ord(match[0]):x};"
