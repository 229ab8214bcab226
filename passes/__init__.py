"""Graph rewrites. Private: nothing here is public API."""
