"""Receives and parses the body of an S3 request that is an XML document, such as a list of keys to delete."""

from xml.etree.ElementTree import Element

from trainshed.store.objects.blobs import off_loop
from trainshed.wire.http import xml
from trainshed.wire.http.errors import AwsError
from trainshed.wire.s3.bodies.payload import Payload
from trainshed.wire.s3.request import S3Request

MAX_XML_BYTES = 8 * 1024 * 1024


async def read_xml(request: S3Request, root: str, *, has_own_checksum: bool = True) -> Element:
    """Return the body's XML, with no namespaces in its tags. An empty body gives an empty element.

    `root` is the tag that the document must have. `has_own_checksum` is False for CompleteMultipartUpload, whose
    checksum headers describe the joined object and not this body.
    """
    content = bytearray()
    payload = Payload(request, limit_bytes=MAX_XML_BYTES, has_own_checksum=has_own_checksum)
    await payload.receive(content.extend)
    if not content:
        return Element(root)
    # A large document takes long to parse, so that is done in a thread.
    return await off_loop(_parse, bytes(content), root)


def malformed_xml(problem: str) -> AwsError:
    """Return S3's error for a body that is not the XML which the operation takes."""
    return AwsError("MalformedXML", f"The XML you provided is not valid: {problem}.")


def _parse(content: bytes, root: str) -> Element:
    try:
        document = xml.parse(content)
    except ValueError as error:
        raise malformed_xml(str(error)) from None
    if document.tag != root:
        raise malformed_xml(f"its root must be {root}")
    return document
