"""What is measured in a scan: connectivity, activation, the time course and the spectrum."""
