"""Tests of users' models and of ours."""
