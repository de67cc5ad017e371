"""Tests of the anchored method's inner workings."""
