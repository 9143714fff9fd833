"""Runs circles.py on small made-up crates, to show that it fails when it should and only then."""

import subprocess
import tempfile
import unittest
from pathlib import Path


def check(files: dict[str, str]) -> tuple[int, list[str]]:
    """Returns the exit status for a crate of these files, and the imports that were reported."""
    with tempfile.TemporaryDirectory() as src:
        for name, code in files.items():
            file = Path(src, name)
            file.parent.mkdir(exist_ok=True)
            file.write_text(code)
        script = Path(__file__).with_name("circles.py")
        run = subprocess.run([script, src], capture_output=True, text=True, check=False)
    return run.returncode, [line.strip() for line in run.stdout.splitlines()[1:]]


class CirclesTest(unittest.TestCase):
    def test_a_circle_of_uses_and_paths_fails_and_names_only_its_members(self) -> None:
        files = {
            "lib.rs": "use a::A;",
            "a.rs": "use crate::{b::{self, B}, d::D};",
            "b.rs": "fn f() { super::c::g() }",
            "c.rs": "use super::a::A as Other;",
            "d.rs": "",
        }
        self.assertEqual(check(files), (1, ["a -> b", "b -> c", "c -> a"]))

    def test_a_re_export_does_not_hide_a_circle_through_a_subfolder(self) -> None:
        files = {
            "lib.rs": "pub use a::A;",
            "a.rs": "use crate::b::Inner;",
            "b/mod.rs": "pub use inner::Inner;",
            "b/inner.rs": "use super::super::A;",
        }
        self.assertEqual(check(files), (1, ["a -> b", "b -> a"]))

    def test_a_parent_may_not_use_a_child_that_uses_its_type(self) -> None:
        files = {"lib.rs": "pub struct Root; use a::A;", "a.rs": "use super::Root;"}
        self.assertEqual(check(files), (1, ["a -> mod", "mod -> a"]))

    def test_re_exports_comments_and_tests_make_no_circle(self) -> None:
        files = {
            "lib.rs": "pub struct Root; pub use a::A;",
            "a.rs": "use crate::{Root, b::B};",
            "b.rs": "// See crate::a::A.\n#[cfg(test)]\nmod tests { use crate::a::A; }",
            "b/tests.rs": "use crate::a::A;",
        }
        self.assertEqual(check(files), (0, []))

    def test_a_folder_without_a_crate_fails(self) -> None:
        self.assertEqual(check({}), (1, []))
