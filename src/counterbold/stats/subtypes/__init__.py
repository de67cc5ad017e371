"""Groups of people whose scans fall apart in the factors, and whose edits differ."""
