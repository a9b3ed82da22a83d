"""A service, as one would write it from docs/export.md: it knows ONNX Runtime, NumPy and the file, and no more.

python service.py FILE.onnx < sequences.json
"""

import json
import sys

import numpy as np
import onnxruntime


class Service:
    def __init__(self, file):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        self.session = onnxruntime.InferenceSession(file, options)
        self.described = json.loads(self.session.get_modelmeta().custom_metadata_map["sparkseq"])
        self.shapes = {own.name: own.shape for own in self.session.get_inputs()}
        self.outputs = [own.name for own in self.session.get_outputs()]

    def feed(self, sequence, tokens=slice(None), state=()):
        """`sequence` has a list for each column, with None for a null, or one value where it describes the whole."""
        feed = {"state_in": np.array(state, np.float64)} if "state_in" in self.shapes else {}
        for name, column in self.described["inputs"].items():
            cells = sequence[name][tokens] if column["per"] == "token" else [sequence[name]]
            if column["type"] in ("number", "time"):
                shape = self.shapes[name][1:]
                cells = [np.full(shape, np.nan) if cell is None else cell for cell in cells]
                feed[name] = np.array(cells, np.float64).reshape(-1, *shape)
                continue
            bags = [(cell or []) if column["bag"] else [cell] for cell in cells]
            values = [column["null"] if value is None else str(value) for bag in bags for value in bag]
            feed[name] = np.array(values, object)
            if f"{name}.sizes" in self.shapes:
                feed[f"{name}.sizes"] = np.array(list(map(len, bags)), np.int64)
        return feed

    def run(self, feed):
        return dict(zip(self.outputs, self.session.run(None, feed), strict=True))

    def whole(self, sequence):
        outputs = self.run(self.feed(sequence))
        return {name: own.tolist() for name, own in outputs.items() if name != "state_out"}

    def in_pieces(self, sequence, pieces):
        """What `whole` gives, from these slices of the tokens in turn."""
        found, state = [], ()
        for piece in pieces:
            found.append(self.run(self.feed(sequence, piece, state)))
            state = found[-1].pop("state_out")
        per_token = [own.name for own in self.session.get_outputs() if own.shape[0] != 1]
        return {
            name: (np.concatenate([own[name] for own in found]) if name in per_token else last).tolist()
            for name, last in found[-1].items()
        }


if __name__ == "__main__":
    print(json.dumps(list(map(Service(sys.argv[1]).whole, json.load(sys.stdin)))))
