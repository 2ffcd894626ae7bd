"""The stand-in for NamedTuple, the one folder walker, and telling a damaged index from a bug of ours."""

import copy
import os
import pickle
import typing
import unittest

from support import Case, note, posix_only, put
from support.generators import agent_memory


class Real(typing.NamedTuple):
    first: str
    second: int = 2


class StandIn(agent_memory.NamedTuple):
    first: str
    second: int = 2
    __annotations__ = dict(Real.__annotations__)  # the module's own are text, which needs no evaluation


class NamedTuples(unittest.TestCase):
    def test_it_is_made_and_copied_as_the_real_one(self):
        uses = (
            lambda kind: kind("a"),
            lambda kind: kind(second=3, first="a"),
            lambda kind: kind._make(iter("ab")),
            lambda kind: kind("a")._replace(second=[5]),
            lambda kind: copy.copy(kind("a", 3)),
            lambda kind: copy.deepcopy(kind(["a"], 3)),
            lambda kind: pickle.loads(pickle.dumps(kind("a", 3))),
        )
        for use in uses:
            real, stand_in = use(Real), use(StandIn)
            self.assertEqual((type(stand_in), stand_in.first, stand_in.second), (StandIn, *real))

    def test_it_fails_as_the_real_one(self):
        misuses = (
            lambda kind: kind(),
            lambda kind: kind(second=1),
            lambda kind: kind("a", 1, 2),
            lambda kind: kind("a", first="b"),
            lambda kind: kind("a", third=3),
            lambda kind: kind._make(["a"]),
        )
        for kind in (Real, StandIn):
            for misuse in misuses:
                self.assertRaises(TypeError, misuse, kind)
            self.assertRaises((TypeError, ValueError), kind("a")._replace, third=3)  # TypeError from Python 3.13 on
            self.assertRaises(AttributeError, setattr, kind("a"), "first", "b")


class Walking(Case):
    def walked(self, **options):
        paths = [path for path, _ in agent_memory.walk(str(self.cwd), **options)]
        return sorted(paths, key=agent_memory.by_folder_and_name)

    def test_files_sort_by_name_before_subfolders_and_a_folder_can_be_left_out(self):
        for path in ("b/z", "b/a/y", "c", "a/x", "skip/w"):
            put(self.cwd / path, "")
        self.assertEqual(self.walked(enter=lambda folder: folder != "skip"), ["c", "a/x", "b/z", "b/a/y"])
        self.assertEqual((self.walked(top="b/a"), self.walked(top="missing")), (["b/a/y"], []))

    @posix_only
    def test_a_link_is_named_and_never_entered(self):
        os.symlink(put(self.scratch / "beyond" / "file", "").parent, self.cwd / "link")
        os.symlink(self.cwd, self.cwd / "loop")
        self.assertEqual(self.walked(), ["link", "loop"])
        self.assertEqual(list(agent_memory.links_on_way(str(self.cwd), "loop/link/file")), ["loop", "loop/link"])


class SqlErrors(Case):
    def test_a_bug_in_a_query_is_reported_and_costs_no_index(self):
        self.write(note("a"))
        once = "agent_memory.IndexReader.count = lambda index, within: index.file.db.execute('SELEKT 1')\n"
        once += "agent_memory.empty_index = lambda path: sys.exit('the index was thrown away')"
        result = self.cli("list", prelude=once)
        self.assertIn("unexpected OperationalError", result.err)
