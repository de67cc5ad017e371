"""Methods that train a GAN or an autoencoder."""
