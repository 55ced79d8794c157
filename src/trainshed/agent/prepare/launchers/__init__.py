"""Builds the command that starts a distributed job's script as several processes, called ranks, across its hosts.

An estimator's `distribution` comes as hyperparameters, and distribution.py chooses torchrun, mpirun or
TensorFlow's variables for it. ModelTrainer and `@remote` bring launch scripts of their own, called drivers,
and drivers.py gives those what they need. Either returns a `Launcher`. The parts that run inside the job are
in `guest.launchers`.
"""
