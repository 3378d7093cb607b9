"""Makes the optimizers of torch.optim fit for a graph."""
