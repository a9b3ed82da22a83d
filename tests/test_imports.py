"""What the import contracts cannot say, since they look at packages and not at files."""

from graphlib import TopologicalSorter

import grimp


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("sparkseq", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # It raises with the circle's files.
    assert order.index("sparkseq.nn.cells.lstm") < order.index("sparkseq.training.loop")
