"""Blob format 6.0."""
