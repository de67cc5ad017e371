"""Drawing values on a brain, in the best way that the atlas allows."""
