"""The test suite, in folders that follow the package's."""
