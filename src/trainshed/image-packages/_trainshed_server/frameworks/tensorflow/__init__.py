"""The TensorFlow image: its handlers, and a stand-in for TensorFlow Serving, which is not on PyPI."""
