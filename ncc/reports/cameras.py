"""What a program must tell DepthAI, because a blob cannot."""

from __future__ import annotations

from ncc.backends.myriad.targets import Target

CAMERA_STREAMS = 2  # DepthAI's default, and the most that it runs


def camera_threads(target: Target) -> list[str]:
    if target.name != "oak" or target.streams == CAMERA_STREAMS:
        return []
    if target.streams > CAMERA_STREAMS:
        return [f"DepthAI runs at most {CAMERA_STREAMS} inferences at a time"]
    return [f"call setNumInferenceThreads({target.streams}) on the camera's node"]
