"""Gives each fork of a server the random numbers of a new process."""

from __future__ import annotations

import gc
import os
import random
import sys
from contextlib import contextmanager
from typing import Any, Iterator


class Generators:
    """The generators of Python and NumPy that imports seeded by chance. One with a fixed seed must keep it."""

    def __init__(self) -> None:
        self._seeded_by_chance: dict[int, random.Random] = {}
        self._numpys: dict[int, Any] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        plain_seed = random.Random.seed

        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            if a is None:
                self._seeded_by_chance[id(generator)] = generator
            else:
                self._seeded_by_chance.pop(id(generator), None)
            plain_seed(generator, a, version)

        random.Random.seed = seed  # type: ignore[assignment]
        try:
            yield
        finally:
            random.Random.seed = plain_seed  # type: ignore[method-assign]

    def find_numpys(self) -> None:
        """Look for NumPy's among the objects that are not frozen. Chance gives them a seed of 128 bits."""
        kind = getattr(sys.modules.get("numpy.random"), "BitGenerator", None)
        if kind is None:
            return
        for thing in gc.get_objects():
            if issubclass(type(thing), kind):
                entropy = getattr(thing._seed_seq, "entropy", None)
                if isinstance(entropy, int) and entropy.bit_length() > 64:
                    self._numpys[id(thing)] = thing

    def reseed(self) -> None:
        """Seed these again, and the global generators. Python does so itself for the module `random`."""
        for generator in self._seeded_by_chance.values():
            generator.seed()
        for bits in self._numpys.values():
            bits.state = type(bits)().state
        modules: dict[str, Any] = sys.modules
        if "numpy.random" in modules:
            modules["numpy.random"].seed()
        if "torch" in modules:
            modules["torch"].default_generator.seed()
        if "multiprocessing.process" in modules:
            modules["multiprocessing.process"].current_process().authkey = os.urandom(32)
