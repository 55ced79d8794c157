"""Receives and parses the body of an S3 request that is an XML document, such as a list of keys to delete."""

from xml.etree.ElementTree import Element

from trainshed.store.objects.blobs import off_loop
from trainshed.wire.http import xml
from trainshed.wire.http.errors import AwsError
from trainshed.wire.s3.bodies.payload import Payload
from trainshed.wire.s3.request import S3Request

MAX_XML_BYTES = 8 << 20


async def read_xml(request: S3Request, root: str, *, has_own_checksum: bool = True) -> Element:
    """Return the body's XML, with no namespaces in its tags. An empty body gives an empty element.

    `root` is the tag that the document must have. `has_own_checksum` is as in `Payload`.
    """
    content = bytearray()
    payload = Payload(request, limit_bytes=MAX_XML_BYTES, has_own_checksum=has_own_checksum)
    await payload.receive(content.extend)
    return await off_loop(_parse, bytes(content), root) if content else Element(root)


def malformed_xml(problem: str) -> AwsError:
    return AwsError("MalformedXML", f"The XML you provided is not valid: {problem}.")


def _parse(content: bytes, root: str) -> Element:
    try:
        document = xml.parse(content)
    except ValueError as error:
        raise malformed_xml(str(error)) from None
    if document.tag != root:
        raise malformed_xml(f"its root must be {root}")
    return document
