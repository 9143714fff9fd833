#!/usr/bin/env python3
"""Fails if the files of one folder of a Rust crate import each other in a circle.

Usage: ci/circles.py SRC_DIR...

Each folder is checked on its own. Its nodes are its files and its subfolders, and `mod` stands for
its mod.rs, lib.rs or main.rs. A node depends on another if it names one of that node's items, in a
`use` or in a path. A `pub use` only re-exports, so it is followed to the item's definition and is
no dependency itself. Comments and test modules are left out.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# A module or an item, as its path from the crate's root.
RustPath = tuple[str, ...]
# The nodes of one folder, each with the nodes that it depends on.
Graph = dict[str, set[str]]

COMMENT = re.compile(r"//.*")
INLINE_TESTS = re.compile(r"#\[cfg\((?:all\()?test.*\]\s*mod \w+ \{")
USE = re.compile(r"(pub(?:\([^)]*\))? )?\buse ([^;]+);")
RESTRICTED_VISIBILITY = re.compile(r"pub\(in [^)]*\)")
QUALIFIED_PATH = re.compile(r"(?<![\w:$])\w+(?:::\w+)+")


def read_modules(src: Path) -> dict[RustPath, str]:
    """Returns the code of each module under `src`, without comments and tests."""
    modules = {}
    for file in sorted(src.rglob("*.rs")):
        if file.stem.endswith("tests"):
            continue
        module = file.relative_to(src).with_suffix("").parts
        if file.stem in ("mod", "lib", "main"):
            module = module[:-1]
        code = COMMENT.sub("", file.read_text(encoding="utf-8"))
        modules[module] = INLINE_TESTS.split(code)[0]
    return modules


def expand_use(tree: str) -> Iterator[str]:
    """Turns `a::{b, c::{d, e}}` into `a::b`, `a::c::d` and `a::c::e`."""
    prefix, brace, rest = tree.strip().partition("{")
    if not brace:
        if prefix:
            yield prefix
        return
    depth, branch = 0, ""
    for character in rest.removesuffix("}") + ",":
        depth += (character == "{") - (character == "}")
        if character == "," and depth == 0:
            yield from (prefix + path for path in expand_use(branch))
            branch = ""
        else:
            branch += character


class Crate:
    """The modules of one crate, and the items of that crate which each of them names."""

    def __init__(self, src: Path) -> None:
        self.modules = read_modules(src)
        self.named: dict[RustPath, list[RustPath]] = defaultdict(list)
        # For each name that a `use` brings into a module, the path that it stands for.
        self.aliases: dict[RustPath, RustPath] = {}
        for module, code in self.modules.items():
            self.scan(module, code)

    def scan(self, module: RustPath, code: str) -> None:
        for visibility, tree in USE.findall(code):
            for entry in expand_use(tree):
                text, _, alias = entry.partition(" as ")
                path = self.resolve(module, text.removesuffix("::self"))
                if path:
                    self.aliases[(*module, alias.strip() or path[-1])] = path
                if path is not None and not visibility:
                    self.named[module].append(path)
        body = RESTRICTED_VISIBILITY.sub("", USE.sub("", code))
        for text in QUALIFIED_PATH.findall(body):
            if (path := self.resolve(module, text)) is not None:
                self.named[module].append(path)

    def resolve(self, module: RustPath, text: str) -> RustPath | None:
        """Makes a path that is written in `module` absolute, unless it leads out of the crate."""
        first, *rest = (part.strip() for part in text.split("::"))
        if first == "crate":
            return tuple(rest)
        if first == "self":
            return (*module, *rest)
        if first == "super":
            levels = 1 + rest.count("super")
            return (*module[:-levels], *rest[levels - 1 :])
        return (*module, first, *rest) if (*module, first) in self.modules else None

    def defining_module(self, path: RustPath) -> RustPath:
        """Follows re-exports to the module in which the item at `path` is defined."""
        followed = set()
        while True:
            length = max(n for n in range(len(path) + 1) if path[:n] in self.modules)
            name = path[: length + 1]
            if len(path) == length or name not in self.aliases or name in followed:
                return path[:length]
            followed.add(name)
            path = self.aliases[name] + path[length + 1 :]

    def graphs(self) -> dict[RustPath, Graph]:
        """Puts each dependency into the graph of the deepest folder that holds both its ends."""
        graphs: dict[RustPath, Graph] = defaultdict(lambda: defaultdict(set))
        for module, paths in self.named.items():
            for target in {self.defining_module(path) for path in paths} - {module}:
                depth = 0
                while module[depth : depth + 1] == target[depth : depth + 1]:
                    depth += 1
                user, used = ((*end, "mod")[depth] for end in (module, target))
                graphs[module[:depth]][user].add(used)
        return graphs


def reachable(graph: Graph, start: str) -> set[str]:
    """Returns the nodes that `start` depends on, directly or through others."""
    seen, pending = set(), list(graph[start])
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending.extend(graph.get(node, ()))
    return seen


def find_circles(src: Path) -> Iterator[str]:
    """Describes each set of nodes that all depend on each other, with the imports among them."""
    crate = Crate(src)
    if () not in crate.modules:
        sys.exit(f"{src} has no lib.rs or main.rs")
    for folder, graph in sorted(crate.graphs().items()):
        reach = {node: reachable(graph, node) for node in graph}
        circles = {
            tuple(sorted(other for other in reach[node] if node in reach.get(other, ())))
            for node in graph
        }
        for circle in sorted(circles - {()}):
            lines = [f"{src.joinpath(*folder)} has an import circle:"]
            for node in circle:
                lines.append(f"    {node} -> {' '.join(sorted(graph[node] & set(circle)))}")
            yield "\n".join(lines)


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    circles = [circle for src in sys.argv[1:] for circle in find_circles(Path(src))]
    for circle in circles:
        print(circle)
    return 1 if circles else 0


if __name__ == "__main__":
    sys.exit(main())
