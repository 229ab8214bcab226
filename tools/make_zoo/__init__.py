"""The benchmark networks. Frameworks are imported where they are used, so that each model loads only its own."""
