"""Checks that fit models of their own."""
