"""Where the classes differ beyond the nuisances. An explainer saves this for its people."""
