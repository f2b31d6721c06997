"""Text generation: a model of transformers as an engine whose state is its cache."""
