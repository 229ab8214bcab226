"""The commands that use a stick: `devices`, `firmware`, `benchmark` and `profile`."""

from __future__ import annotations

import argparse
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ncc.cli import terminal
from ncc.cli.model_options import add_model_options, model_options
from ncc.compiler.errors import printable
from ncc.reports.wording import table

if TYPE_CHECKING:
    from ncc.cli.parser import Subparsers

STICK_TARGETS = ("ncs2", "ncs")
DEVICE_HELP = "a stick from `ncc devices`, or sim for the simulator (default: the first free stick)"
INPUT_HELP = "an .npz keyed by input names, an .npy, or a picture"


def add_commands(subparsers: Subparsers) -> None:
    devices = subparsers.add_parser(
        "devices",
        help="list the sticks, and diagnose what keeps them from working",
        description="List the attached sticks without booting them, and say how to mend a missing libusb, udev\n"
        "rule or firmware. The exit status is 1 if no stick is ready.",
    )
    devices.add_argument("--reset", metavar="NAME", help="first reset this stick, which a program has left booted")
    devices.set_defaults(run=_devices)

    firmware = subparsers.add_parser("firmware", help="install the firmware that a stick needs at every boot")
    install = firmware.add_subparsers(metavar="ACTION", required=True).add_parser(
        "install",
        help="fetch Intel's firmware and keep it in the user's cache",
        description="Fetch Intel's OpenVINO wheel (29 MB) with pip, or for the first stick its 2020.3.2 runtime\n"
        "(23 MB), and keep the firmware from it if its hash is right. Nothing else is installed.\n"
        "The firmware is under Intel's licence.",
    )
    install.add_argument("--target", choices=STICK_TARGETS, help="ncs2 (default), or ncs for the first stick")
    install.add_argument(
        "--from", dest="source", type=Path, metavar="FILE", help="a wheel, an archive or an image that you have"
    )
    install.set_defaults(run=_install_firmware)

    benchmark = subparsers.add_parser(
        "benchmark",
        help="measure a blob's latency and throughput",
        description="Time single inferences, and then a stream with several in flight.",
    )
    benchmark.add_argument("blob", type=Path, metavar="BLOB", help="from ncc, or from Intel's compiler")
    benchmark.add_argument("--device", metavar="NAME", help=f"{DEVICE_HELP}; all pools every free stick")
    benchmark.add_argument("--streams", type=_count, metavar="N", help="on each stick (default: as many as fit)")
    benchmark.add_argument("-s", "--shaves", type=_count, metavar="N", help="chooses among the blobs of a superblob")
    benchmark.add_argument("--count", type=_count, metavar="N", help="inferences in each part (default: 2 s of them)")
    benchmark.set_defaults(run=_benchmark)

    profile = subparsers.add_parser(
        "profile",
        help="show the time that each stage takes on a stick",
        usage="%(prog)s BLOB [--model MODEL [options]] [--device NAME] [--input FILE] [--json]\n"
        "       %(prog)s MODEL [options] [--device NAME] [--input FILE] [--json]",
        description="Show the stick's own timer for each stage, beside the estimate. Given the model, stages\n"
        "are listed under its layer names. The simulator has no timers, and shows only the estimate.",
    )
    profile.add_argument("blob", type=Path, metavar="BLOB|MODEL", help="a model is compiled first")
    profile.add_argument("--model", type=Path, help="the blob's model; give the options that it was compiled with")
    profile.add_argument("--device", metavar="NAME", help=DEVICE_HELP)
    profile.set_defaults(run=_profile)

    for parser in (benchmark, profile):
        parser.add_argument("--input", type=Path, metavar="FILE", help=f"{INPUT_HELP} (default: zeros)")
        parser.add_argument("--json", action="store_true", help="print the report as JSON")
        add_timeout(parser)
    add_model_options(profile)


def add_timeout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--timeout", type=_seconds, metavar="S", help="allowed for one inference (default: 15)")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise argparse.ArgumentTypeError(f"expected a number of seconds above 0, not {text!r}")
    return seconds


def _devices(arguments: argparse.Namespace) -> int:
    from ncc.runtime.usb.boot import reset_abandoned
    from ncc.runtime.usb.diagnosis import diagnose

    if arguments.reset is not None:
        reset_abandoned(arguments.reset)
    diagnosis = diagnose()
    rows = [*diagnosis.sticks, ("sim", "simulator", "ready; used only when asked for by name")]
    print("\n".join(table(rows, "<<<")))
    for firmware in diagnosis.firmware:
        print(f"firmware: {firmware}")
    sys.stdout.flush()
    for fault in diagnosis.faults:
        print(f"{'warning' if diagnosis.is_ready else 'error'}: {fault}", file=sys.stderr)
    return 0 if diagnosis.is_ready else 1


def _install_firmware(arguments: argparse.Namespace) -> int:
    from ncc.backends.myriad.targets import TARGETS
    from ncc.runtime.usb.firmware_archive import ARCHIVE
    from ncc.runtime.usb.firmware_install import REQUIREMENT, install_from_file, install_from_index, install_from_intel

    with terminal.progress() as progress:
        if arguments.source:
            firmware, licence = install_from_file(arguments.source, arguments.target and TARGETS[arguments.target].chip)
        elif arguments.target == "ncs":
            progress(f"Fetching {ARCHIVE} from Intel")
            firmware, licence = install_from_intel()
        else:
            progress(f"Fetching {REQUIREMENT} with pip")
            firmware, licence = install_from_index()
    print(f"installed {firmware}")
    terms = printable(str(licence)) if licence else "see the licensing files of the package that the image came from"
    print(f"It is Intel's, and using it means accepting Intel's licence: {terms}")
    return 0


def _benchmark(arguments: argparse.Namespace) -> int:
    from ncc.reports.benchmark import measure
    from ncc.runtime import Device, Pool
    from ncc.runtime.blob_files import read_blob
    from ncc.runtime.samples import sample_for

    blob, outline = read_blob(arguments.blob, arguments.shaves)
    inputs = sample_for(outline, arguments.input).inputs
    name, timeout = arguments.device, arguments.timeout
    with Pool.open(timeout=timeout) if name == "all" else Device.open(name, timeout=timeout) as device:
        with terminal.progress() as progress:
            progress("Timing inferences")
            report = measure(device, device.load(blob, streams=arguments.streams), inputs, arguments.count)
        print(report.to_json() if arguments.json else report)
    return 0


def _profile(arguments: argparse.Namespace) -> int:
    from ncc.analysis import profile_subject
    from ncc.reports.profile import measure
    from ncc.runtime import Device
    from ncc.runtime.blob_files import read_blob
    from ncc.runtime.samples import sample_for

    with terminal.progress() as progress:
        subject = profile_subject(arguments.blob, arguments.model, model_options(arguments), progress)
    inputs = sample_for(read_blob(subject.blob)[1], arguments.input).inputs
    with Device.open(arguments.device, timeout=arguments.timeout) as device:
        report = measure(device, subject, inputs)
        print(report.to_json() if arguments.json else report)
    return 0
