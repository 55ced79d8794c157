"""Fails if the package's files import each other in a circle. Type-only and deferred imports count too.

import-linter's own contract for circles compares folders, and would refuse two that use each other's files.
"""

import sys

import grimp


def find_tangles(graph):
    """Return each largest set of modules in which every one leads to every other."""
    tangles = set()
    for module in graph.modules:
        both_ways = graph.find_upstream_modules(module) & graph.find_downstream_modules(module)
        if both_ways:
            tangles.add(tuple(sorted({module, *both_ways})))
    return sorted(tangles)


def describe(graph, tangle):
    """Yield the lines that name each import within a tangle."""
    yield f"These {len(tangle)} files import each other in a circle:"
    for importer in tangle:
        for imported in sorted(graph.find_modules_directly_imported_by(importer).intersection(tangle)):
            line = graph.get_import_details(importer=importer, imported=imported)[0]["line_number"]
            yield f"  {importer} (line {line}) -> {imported}"


def main():
    graph = grimp.build_graph("trainshed", cache_dir=None)
    tangles = find_tangles(graph)
    for tangle in tangles:
        print("\n".join(describe(graph, tangle)))
    if tangles:
        sys.exit("Move what they share to a file below them, or pass it in as an argument.")
    print(f"No import circle among {len(graph.modules)} files.")


if __name__ == "__main__":
    main()
