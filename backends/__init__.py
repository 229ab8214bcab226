"""Code generators. Private: nothing here is public API."""
