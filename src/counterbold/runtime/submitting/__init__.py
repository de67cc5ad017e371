"""Starting jobs through submitit, and the inside of one."""
