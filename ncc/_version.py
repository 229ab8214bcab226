"""The release number, in a file that packaging can read without importing anything."""

VERSION = "0.1.0"
