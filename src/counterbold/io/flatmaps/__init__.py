"""Maps drawn as 2D images, for the models that take pictures."""
