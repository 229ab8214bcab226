"""What layers mean, written once for every frontend. A recipe takes a `Builder`, values and plain arguments.

Windows and resizes work on [batch, channels, *spatial] data. A recipe raises `NodeError` for what it cannot build.
"""
