"""TensorFlow: GraphDef, MetaGraph with its checkpoint, and SavedModel."""

from opscope.formats.format import SIGNATURE, Format, ReadOption
from opscope.formats.tensorflow.locating import find_graph_file

FORMAT = Format(
    titles={"tensorflow": "TensorFlow"},
    options=[
        SIGNATURE,
        ReadOption("tags", "TAG", "of its graph (default: serve)", many=True),
    ],
    aliases=["frozen", "ckpt"],
    locate=find_graph_file,
    conversion_advice="Convert it with: python -m tf2onnx.convert --saved-model DIR --output model.onnx "
    "(or --graphdef, --checkpoint)",
)
