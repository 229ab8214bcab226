"""The typed graph, its ops and the frontends that build it. Private: nothing here is public API."""
