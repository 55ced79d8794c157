"""Patches for features of the SageMaker SDK: local mode, remote functions, tuners and others."""
