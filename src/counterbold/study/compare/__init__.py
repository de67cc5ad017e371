"""Several methods on the same folds, classifiers and scans."""
