"""The ways in which a stick can fail. Each is a `DeviceError`, so catching that one is enough."""

from ncc.compiler.errors import DeviceError


class NoDeviceError(DeviceError):
    """No stick is attached, or none has the name asked for, or there is no libusb to look with."""


class DeviceBusyError(DeviceError):
    """Another program has the stick."""


class DevicePermissionError(DeviceError):
    """The operating system does not let this user open the stick."""


class FirmwareError(DeviceError):
    """The firmware is not installed, is damaged, or cannot be fetched."""


class DeviceLostError(DeviceError):
    """The stick was unplugged, or its USB link failed."""


class DeviceTimeoutError(DeviceError):
    """The stick is still attached, and has stopped answering."""


class ProtocolError(DeviceError):
    """The stick sent something that the protocol does not allow."""


class RefusedError(DeviceError):
    """The stick declined a request, such as to load a blob. It can still be used."""


class DeviceMemoryError(RefusedError):
    """The stick has too little free memory for a network."""
