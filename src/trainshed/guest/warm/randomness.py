"""Makes each job that a fork server starts draw its own random numbers, as a new process would.

A fork copies the state of every random generator, so all warm jobs would draw the same numbers. The server
therefore notes the generators that its imports make without a seed, and each fork seeds those again.
"""

from __future__ import annotations

import gc
import os
import random
import sys
from contextlib import contextmanager
from typing import Any, Iterator


class Generators:
    """The generators of Python and NumPy that were given no seed. One with a fixed seed must keep it.

    The server makes each import inside `watching`, and calls `find_numpys` after them. Each fork calls `reseed`.
    """

    def __init__(self) -> None:
        # Both are by the generator's id().
        self._seeded_by_chance: dict[int, random.Random] = {}
        self._numpy_generators: dict[int, Any] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note each `random.Random` that is seeded from the system's randomness during the block."""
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
        """Note NumPy's generators that were given no seed.

        NumPy draws a seed of 128 bits for those, and we take a seed of up to 64 bits to be a fixed one. Call this
        before `gc.freeze`, since frozen objects are not listed.
        """
        kind = getattr(sys.modules.get("numpy.random"), "BitGenerator", None)
        if kind is None:
            return
        for thing in gc.get_objects():
            if issubclass(type(thing), kind):
                entropy = getattr(thing._seed_seq, "entropy", None)
                if isinstance(entropy, int) and entropy.bit_length() > 64:
                    self._numpy_generators[id(thing)] = thing

    def reseed(self) -> None:
        """Seed the noted generators again, and the global ones. A fork reseeds the module `random` by itself."""
        for generator in self._seeded_by_chance.values():
            generator.seed()
        for bit_generator in self._numpy_generators.values():
            bit_generator.state = type(bit_generator)().state  # A new one of its class has a new seed.
        modules: dict[str, Any] = sys.modules
        if "numpy.random" in modules:
            modules["numpy.random"].seed()
        if "torch" in modules:
            modules["torch"].default_generator.seed()
        if "multiprocessing.process" in modules:  # Its secret key was drawn at import too.
            modules["multiprocessing.process"].current_process().authkey = os.urandom(32)
