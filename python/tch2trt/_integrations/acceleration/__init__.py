"""`accelerate`: engines in the place of the modules that a pipeline calls."""
