"""The same small models as Keras 2 and Keras 3 save them."""

from pathlib import Path

from tests.compiler.frontends.tensorflow.references import read_cases

CASES = {
    f"{name}_{version}": case
    for version in (2, 3)
    for name, case in read_cases(Path(__file__).with_name(f"references_{version}.npz")).items()
}
