"""Experiments, which each measure one store on generated memories: settings, theory, trials."""
