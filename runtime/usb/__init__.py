"""The USB host: discovery, boot, XLink and the commands above it. Private: use `ncc.runtime.Device`."""
