"""Opens GGUF files, and writes changed copies of them with the `gguf` package."""

from functools import cache

import gguf

from npu_engine.weights.gguf.checkpoint import GgufCheckpoint
from npu_engine.weights.model_files import ModelFiles


def open_gguf(*paths):
    files = ModelFiles(str(paths[0]))
    files.gguf_files = list(paths)
    return GgufCheckpoint(files)


def parts_of(folder, name):
    return sorted([*folder.glob(f"{name}.gguf"), *folder.glob(f"{name}-0*.gguf")])


@cache
def contents(path):
    """Its keys, each with its value and types, and its tensors."""
    reader = gguf.GGUFReader(path)
    fields = [field for field in reader.fields.values() if not field.name.startswith("GGUF.")]
    keys = {field.name: (field.contents(), *field.types) for field in fields}
    return keys, {tensor.name: tensor.data for tensor in reader.tensors}


def rewrite(source, target, keys=(), tensors=(), **options):
    """A key or a tensor given as None is left out. A tensor is an array, or bytes and a type."""
    own_keys, own_tensors = contents(source)
    keys = own_keys | {
        name: value if value is None else (value, gguf.GGUFValueType.get_type(value))
        for name, value in dict(keys).items()
    }
    writer = gguf.GGUFWriter(target, keys.pop("general.architecture")[0], **options)
    for name, typed in keys.items():
        if typed is not None:
            writer.add_key_value(name, *typed)
    for name, tensor in (own_tensors | dict(tensors)).items():
        if tensor is not None:
            data, ggml_type = tensor if isinstance(tensor, tuple) else (tensor.copy(), None)
            writer.add_tensor(name, data, raw_dtype=ggml_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target
