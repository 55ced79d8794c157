"""Installs a job's requirements into a layer, which is a cached folder of packages over the job's environment."""
