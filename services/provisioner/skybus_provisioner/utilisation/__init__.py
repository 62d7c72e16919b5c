"""How busy the nodes are: the latest samples, their metrics, and GPUs that stand idle."""
