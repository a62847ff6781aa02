"""Running a Transformers model. Only this package imports torch."""
