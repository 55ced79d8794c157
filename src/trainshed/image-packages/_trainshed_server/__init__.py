"""The model server that stands in for `serve` in AWS's inference images. See docs/design/model-server.md."""
