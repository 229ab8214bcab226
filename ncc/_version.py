"""The release number, in a file that packaging can read without importing anything."""

VERSION = "0.2.0"
