"""AWS's spelling of experiments, trials, trial components and artifacts."""
