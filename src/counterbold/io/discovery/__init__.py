"""Which files under a folder are the scans."""
