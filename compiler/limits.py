"""Bounds on what a model may ask for, set well above real models. Input past one is refused at once."""

MAX_FILE_BYTES = 2**31 - 1  # protobuf's own limit
MAX_NODES = 200_000  # after functions are inlined and loops unrolled
MAX_FUNCTION_DEPTH = 64
MAX_TENSOR_RANK = 32
MAX_TENSOR_ELEMENTS = 2**36
MAX_FOLDED_ELEMENTS = 2**26  # of one computed constant that is larger than its operands
MAX_FOLDED_TOTAL_ELEMENTS = 2**28  # by which folding may enlarge a model
MAX_FOLDING_STEPS = 2**28  # the work of all folding, where a step is about one computed element
MAX_FOLDING_STEPS_PER_WEIGHT = 16  # allowed on top of that, since dequantising takes several steps for each
MAX_ONNX_FIELDS = 4_000_000  # protobuf fields in one file, where a packed list counts once
MAX_TEXT_FILE_BYTES = 2**29  # of a .pbtxt, which is far slower to read than a .pb
MAX_XML_TAGS = 2**21  # in an OpenVINO IR, where a layer has about 50
MAX_PROTOTXT_BYTES = 2**23  # of a Caffe network, where a layer has about 300
MAX_LOOP_ITERATIONS = 10_000  # of one TensorFlow loop, and the length of a tensor list
MAX_RESIZED_SIZE = 2**20  # along one axis, before or after a resize
MAX_ENGINE_TILES = 40_000  # counted roughly; a model with more is planned without the engine
MAX_SEPARATE_SUPPRESSIONS = 8  # of the same boxes, one for each class; more of them run as one
MAX_BATCH_STAGES = 10_000  # batch items after the first, summed over all convolutions and pools
MAX_UNPACKING_RATIO = 100  # of what a zip or an HDF5 file unpacks to, over its own size
FREELY_UNPACKED_BYTES = 2**26  # what one of any size may unpack to
MAX_KERAS_CONFIG_BYTES = 2**25
