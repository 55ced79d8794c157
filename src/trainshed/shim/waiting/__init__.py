"""Patches that end the SDKs' waits as soon as the job does, and print its log as it comes."""
