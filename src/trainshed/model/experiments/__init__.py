"""Experiments, their trials and runs, and the questions that Search asks."""
