"""Tables, images and counterfactuals, written for other programs."""
