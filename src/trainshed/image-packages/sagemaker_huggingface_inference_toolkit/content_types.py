"""The media types that the Hugging Face image knows."""

from sagemaker_training.content_types import ANY, CSV, JSON, NPY, OCTET_STREAM, UTF8_TYPES

__all__ = ["ANY", "AUDIO_TYPES", "CSV", "JSON", "NPY", "OCTET_STREAM", "UTF8_TYPES", "VISION_TYPES"]

BMP = "image/bmp"
GIF = "image/gif"
JPEG = "image/jpeg"
PNG = "image/png"
TIFF = "image/tiff"
WEBP = "image/webp"
X_IMAGE = "image/x-image"
VISION_TYPES = [BMP, GIF, JPEG, PNG, TIFF, WEBP, X_IMAGE]

FLAC = "audio/x-flac"
MP3 = "audio/mpeg"
OGG = "audio/ogg"
WAV = "audio/wave"
X_AUDIO = "audio/x-audio"
AUDIO_TYPES = [FLAC, MP3, OGG, WAV, X_AUDIO]
