"""Plain `nn.Module`s."""
