"""Finds or builds the Python environment that stands in for a job's image, and installs the job's requirements.

1. choose.py picks an interpreter: the user's own, one from config.toml, or one that `images` builds to be
   like AWS's image. That is the base environment, and no job changes it.
2. runtime.py has `requirements` install the job's requirements into a layer, which is a folder of packages
   that lies over the base. It returns the mounts and variables with which the job sees both.

Built environments and layers are cached (entries.py), and removed when they have been unused for long
(cleanup.py).
"""
