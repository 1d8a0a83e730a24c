"""Opens GGUF files, and writes changed copies of them with the `gguf` package."""

import gguf

from npu_engine.weights.gguf.checkpoint import GgufCheckpoint
from npu_engine.weights.model_files import ModelFiles


def open_gguf(*paths):
    files = ModelFiles(str(paths[0]))
    files.gguf_files = list(paths)
    return GgufCheckpoint(files)


def parts_of(folder, name):
    return sorted([*folder.glob(f"{name}.gguf"), *folder.glob(f"{name}-0*.gguf")])


def rewrite(source, target, keys=(), tensors=(), **options):
    """A key or a tensor given as None is left out. A tensor is an array, or bytes and a type."""
    reader, keys = gguf.GGUFReader(source), dict(keys)
    architecture = keys.pop("general.architecture", None)
    fields = {name: f for name, f in reader.fields.items() if not name.startswith("GGUF.")}
    own = fields.pop("general.architecture").contents()
    writer = gguf.GGUFWriter(target, architecture or own, **options)
    for name, field in fields.items():
        if name not in keys:
            writer.add_key_value(name, field.contents(), *field.types)
    for name, value in keys.items():
        if value is not None:
            writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in ({t.name: t.data for t in reader.tensors} | dict(tensors)).items():
        if tensor is not None:
            data, ggml_type = tensor if isinstance(tensor, tuple) else (tensor.copy(), None)
            writer.add_tensor(name, data, raw_dtype=ggml_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target
