"""From arrays as they were saved to one order of axes and regions."""
