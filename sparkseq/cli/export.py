"""`sparkseq export`."""

from typing import TYPE_CHECKING

from sparkseq.columns.column import Per
from sparkseq.errors import InputError, check_extra
from sparkseq.model.store import Description, load_network, model_folder
from sparkseq.storage import Folder

if TYPE_CHECKING:
    import onnx


def export_model(
    model: str,
    output: str,
    per: Per | None = None,
    prefix: str = "",
    bags: tuple[str, ...] = (),
    overwrite: bool = False,
) -> str:
    """Returns what the file takes and gives, as lines to show."""
    check_extra("onnx", "export", onnx="onnx", onnxruntime="onnxruntime")
    from sparkseq.export.check import check
    from sparkseq.export.model import Options, check_exportable, to_onnx

    file, folder, options = Folder.at(output), model_folder(model), Options(per, prefix, bags)
    _check_output(file, overwrite)
    check_exportable(Description.load(folder))
    network = load_network(folder)
    exported = to_onnx(network, options)
    content = exported.SerializeToString()
    check(network, options, content)
    file.parent.write(file.name, content)
    return _signature(exported)


def _check_output(file: Folder, overwrite: bool) -> None:
    from sparkseq.export.model import is_exported

    if not file.name.lower().endswith(".onnx"):
        raise InputError(f"FILE: the model is written as one ONNX file.\nEnd {file} in .onnx.")
    if not file.has():
        return
    if not (file.info().is_file and is_exported(file.parent.read(file.name))):
        raise InputError(f"FILE: {file} exists, and sparkseq did not write it.\nChoose another name, or delete it.")
    if not overwrite:
        raise InputError(f"FILE: {file} exists.\nChoose another name, or pass --overwrite.")


def _signature(model: "onnx.ModelProto") -> str:
    from onnx import TensorProto

    lines = []
    width = max(len(own.name) for own in (*model.graph.input, *model.graph.output))
    for heading, tensors in (("inputs", model.graph.input), ("outputs", model.graph.output)):
        lines.append(f"{heading}:")
        for own in tensors:
            tensor = own.type.tensor_type
            dims = ", ".join(dim.dim_param or str(dim.dim_value) for dim in tensor.shape.dim)
            lines.append(f"  {own.name:{width}}  {TensorProto.DataType.Name(tensor.elem_type).lower()}[{dims}]")
    return "\n".join(lines)
