"""Everything that runs a model. Modules that import torch are imported on use."""
