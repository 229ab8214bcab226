"""What `estimate`, `check` and `inspect` find out, and how it is worded. Private: the API returns these objects."""
