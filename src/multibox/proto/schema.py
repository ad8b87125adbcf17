"""Message classes, built from the table of fields in a pool of their own.

The pool is private, so these cannot clash with a `caffe_pb2` in the same process.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from multibox.proto.fields import ENUMS, MESSAGES

_Field = descriptor_pb2.FieldDescriptorProto


def _describe() -> descriptor_pb2.FileDescriptorProto:
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", package="caffe", syntax="proto2")
    for name, values in ENUMS.items():
        # Value names share their enum's scope, and several recur, so each gets a message around it.
        enum = file.message_type.add(name=name).enum_type.add(name="Value")
        for number, label in map(str.split, values.split(",")):
            enum.value.add(name=label, number=int(number))
    for name, entries in MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, label, kind in map(str.split, entries.split(",")):
            _set_type(message.field.add(name=label, number=int(number)), kind)
    return file


def _set_type(field: _Field, entry: str) -> None:
    kind, _, default = entry.partition("=")
    name = kind.rstrip("*+")
    field.label = _Field.LABEL_OPTIONAL if name == kind else _Field.LABEL_REPEATED
    if kind.endswith("+"):
        field.options.packed = True
    if default:
        field.default_value = default
    if name in ENUMS:
        field.type, field.type_name = _Field.TYPE_ENUM, f".caffe.{name}.Value"
    elif name in MESSAGES:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".caffe.{name}"
    else:
        field.type = _Field.Type.Value(f"TYPE_{name.upper()}")


_pool = descriptor_pool.DescriptorPool()
_pool.Add(_describe())


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"caffe.{name}"))


AnnotatedDatum = _message_class("AnnotatedDatum")
LabelMap = _message_class("LabelMap")
NetParameter = _message_class("NetParameter")
SavedNet = _message_class("SavedNet")
SolverParameter = _message_class("SolverParameter")
