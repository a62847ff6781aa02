"""Running a Transformers model. Only this package imports PyTorch, and only to run one."""
