import onnx
import pytest

from tools import generate_docs, onnx_node_cases


@pytest.mark.skipif(onnx.__version__ != onnx_node_cases.ONNX_VERSION, reason="each onnx release defines other ops")
def test_the_page_of_supported_ops_is_current():
    written = generate_docs.PAGE.read_text(encoding="utf-8")
    assert written == generate_docs.page(), "run python -m tools.generate_docs"
