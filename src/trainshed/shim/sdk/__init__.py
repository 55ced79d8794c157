"""Patches for features of the SageMaker SDK: remote functions, trainers, tuners and others."""
