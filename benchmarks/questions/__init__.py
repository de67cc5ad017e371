"""The targets of the questions that can be asked beside the usual one."""
