"""TensorFlow's messages, built at run time so that neither TensorFlow nor generated code is needed."""

from __future__ import annotations

from ncc.compiler.frontends.protobuf import Message as Message
from ncc.compiler.frontends.protobuf import message_types

DATA_TYPES = dict(
    enumerate(
        "invalid float double int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32 bfloat16 qint16 "  # noqa: SIM905
        "quint16 uint16 complex128 half resource variant uint32 uint64 float8_e5m2 float8_e4m3fn float8_e4m3fnuz "
        "float8_e4m3b11fnuz float8_e5m2fnuz int4 uint4 int2 uint2".split()
    )
)
REF_OFFSET = 100  # DT_FLOAT_REF is DT_FLOAT + 100

# A map is a repeated entry on the wire and in text. Fields that serve only debuggers and training are left out.
_MESSAGES = {
    "GraphDef": "*NodeDef node 1, Library library 2, int32 version 3, VersionDef versions 4",
    "VersionDef": "int32 producer 1, int32 min_consumer 2, *int32 bad_consumers 3",
    "NodeDef": "string name 1, string op 2, *string input 3, string device 4, *AttrEntry attr 5",
    "AttrEntry": "string key 1, AttrValue value 2",
    "AttrValue": "|ListValue list 1, |bytes s 2, |int64 i 3, |float f 4, |bool b 5, |DataType type 6, |Shape shape 7, "
    "|Tensor tensor 8, |string placeholder 9, |NameAttrList func 10",
    "ListValue": "*bytes s 2, *int64 i 3, *float f 4, *bool b 5, *DataType type 6, *Shape shape 7, *Tensor tensor 8, "
    "*NameAttrList func 9",
    "NameAttrList": "string name 1, *AttrEntry attr 2",
    "Shape": "*Dim dim 2, bool unknown_rank 3",
    "Dim": "int64 size 1, string name 2",
    "Tensor": "DataType dtype 1, Shape tensor_shape 2, int32 version_number 3, bytes tensor_content 4, "
    "*float float_val 5, *double double_val 6, *int32 int_val 7, *bytes string_val 8, *float scomplex_val 9, "
    "*int64 int64_val 10, *bool bool_val 11, *double dcomplex_val 12, *int32 half_val 13, *uint32 uint32_val 16, "
    "*uint64 uint64_val 17, bytes float8_val 18, "
    "uint64 file_start 1000, uint64 file_stop 1001",  # ours: where tensor_content lies, when it was left in the file
    "Library": "*FunctionDef function 1",
    "FunctionDef": "Signature signature 1, *NodeDef node_def 3, *NameEntry ret 4, *AttrEntry attr 5, "
    "*NameEntry control_ret 6",
    "NameEntry": "string key 1, string value 2",
    "Signature": "string name 1, *ArgDef input_arg 2, *ArgDef output_arg 3, *AttrDef attr 4, string summary 5, "
    "string description 6, bool is_aggregate 16, bool is_stateful 17, bool is_commutative 18, "
    "bool allows_uninitialized_input 19, *string control_output 20, bool is_distributed_communication 21",
    "ArgDef": "string name 1, string description 2, DataType type 3, string type_attr 4, string number_attr 5, "
    "string type_list_attr 6, bool is_ref 16",
    "AttrDef": "string name 1, string type 2, AttrValue default_value 3, string description 4, bool has_minimum 5, "
    "int64 minimum 6, AttrValue allowed_values 7",
    "SavedModel": "int64 saved_model_schema_version 1, *MetaGraphDef meta_graphs 2",
    "MetaGraphDef": "MetaInfo meta_info_def 1, GraphDef graph_def 2, SaverDef saver_def 3, "
    "*SignatureEntry signature_def 5",
    "MetaInfo": "string meta_graph_version 1, *string tags 4, string tensorflow_version 5, "
    "string tensorflow_git_version 6, bool stripped_default_attrs 7",
    "SaverDef": "string filename_tensor_name 1, string save_tensor_name 2, string restore_op_name 3, "
    "int32 max_to_keep 4, bool sharded 5, float keep_checkpoint_every_n_hours 6, SaverVersion version 7",
    "SignatureEntry": "string key 1, SignatureDef value 2",
    "SignatureDef": "*PortEntry inputs 1, *PortEntry outputs 2, string method_name 3",
    "PortEntry": "string key 1, TensorInfo value 2",
    "TensorInfo": "string name 1, DataType dtype 2, Shape tensor_shape 3",
    "BundleHeader": "int32 num_shards 1, int32 endianness 2",
    "BundleEntry": "DataType dtype 1, Shape shape 2, int32 shard_id 3, int64 offset 4, int64 size 5, "
    "fixed32 crc32c 6, *bytes slices 7",
}
LEFT_OUT_MESSAGES = (
    "any_info",
    "arg_attr",
    "asset_file_def",
    "collection_def",
    "composite_tensor",
    "coo_sparse",
    "debug_info",
    "defaults",
    "deprecation",
    "experimental_debug_info",
    "experimental_full_type",
    "experimental_type",
    "function_aliases",
    "gradient",
    "handle_data",
    "object_graph_def",
    "registered_gradients",
    "resource_arg_unique_id",
    "resource_handle_val",
    "stripped_op_list",
    "variant_val",
)
_TYPE_NAMES = {
    f"DT_{name.upper()}{suffix}": number + offset
    for number, name in DATA_TYPES.items()
    for suffix, offset in (("", 0), ("_REF", REF_OFFSET))
}

TYPES = message_types(
    "tensorflow", _MESSAGES, {"DataType": _TYPE_NAMES, "SaverVersion": {"LEGACY": 0, "V1": 1, "V2": 2}}
)
GraphDef = TYPES["GraphDef"]
