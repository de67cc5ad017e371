"""The neural networks, as plain `nn.Module`s."""
