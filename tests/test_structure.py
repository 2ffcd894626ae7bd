"""The module can be read top to bottom, and each dangerous ability lives in one section."""

import ast
import bisect
import re
import symtable
import unittest
from pathlib import Path

SOURCE = (Path(__file__).resolve().parent.parent / "agent_memory.py").read_text(encoding="utf-8")
RULE = "# " + "=" * 98
FRONT_ENDS = {"Hooks", "MCP", "CLI"}
ALLOWED_IMPORTS = set(
    "__future__ _sha2 _sha256 _thread _winapi ast binascii collections collections.abc contextlib datetime difflib "
    "errno fcntl functools hashlib json math msvcrt os py_compile re shlex sqlite3 stat subprocess sys time "
    "traceback typing unicodedata zlib".split()
)
SQL = re.compile(r"\b(SELECT|INSERT INTO|DELETE FROM|CREATE (TABLE|INDEX)|PRAGMA|UPDATE \w+ SET|ORDER BY)\b")
# (what is done, the names that do it, the sections that may)
ABILITIES = [
    ("runs a program", r"subprocess(\..*)?", {"Repository"}),
    ("runs a program", r"(os|_winapi)\.(system|popen|exec\w+|spawn\w+|posix_spawnp?|fork|startfile|CreateProcess)", ()),
    ("runs text as code", r"eval|exec|__import__", ()),
    ("has SQL", r"sqlite3\.connect|.*\.execute(many|script)?", {"Index"}),
    ("prints or exits", r"emit|print|exit|quit|SystemExit|sys\.(exit|stdout|stderr)|os\._exit", FRONT_ENDS),
]


def names_in(trees):
    return {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}


def global_names(statement):
    """The module-level names that a statement binds and those it uses. symtable tells them from locals."""
    # Compiled alone, without the module's `from __future__`, so that annotations count as uses.
    top = symtable.symtable(ast.unparse(statement), "statement", "exec")
    bound = {symbol.get_name() for symbol in top.get_symbols() if symbol.is_assigned() or symbol.is_imported()}
    used, tables = set(), [top]
    for table in tables:
        tables += table.get_children()
        symbols = [symbol for symbol in table.get_symbols() if symbol.is_referenced()]
        used.update(symbol.get_name() for symbol in symbols if table is top or symbol.is_global())
    # From Python 3.14 on, symtable leaves out the annotations of local variables.
    hints = [node.annotation for node in ast.walk(statement) if isinstance(node, ast.AnnAssign)]
    used |= names_in(hints)
    # A comprehension's variables are inlined into the enclosing table from Python 3.12 on.
    loops = [node.target for node in ast.walk(statement) if isinstance(node, ast.comprehension)]
    inlined = bound & names_in(loops)
    return bound - inlined, used - inlined


def abilities_used(statement, section):
    for node in ast.walk(statement):
        names = []
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            imported = [alias.name for alias in node.names]
            modules = imported if isinstance(node, ast.Import) else [node.module]
            yield from (f"imports {module}" for module in modules if module not in ALLOWED_IMPORTS)
            names = imported if isinstance(node, ast.Import) else [f"{node.module}.{name}" for name in imported]
        elif isinstance(node, ast.Name):
            names = [node.id]
        elif isinstance(node, ast.Attribute):
            names = [f"{getattr(node.value, 'id', '')}.{node.attr}"]
        elif isinstance(node, ast.Constant) and section != "Index" and SQL.search(str(node.value)):
            yield "has SQL"
        for what, pattern, sections in ABILITIES:
            if section not in sections and any(re.fullmatch(pattern, name) for name in names):
                yield what


def faults(source):
    tree = ast.parse(source)
    banners = list(re.finditer(rf"(?m)^{RULE}\n# (.+)\n{RULE}$", source))
    sections = ["The preamble", *(banner[1] for banner in banners)]
    starts = [source.count("\n", 0, banner.start()) for banner in banners]
    found = set()
    if re.findall(r"(?m)^    (\w+)  +\S", ast.get_docstring(tree)) != sections[1:]:
        found.add("the docstring does not list the sections in order")
    statements = [(bisect.bisect_left(starts, node.lineno), node, *global_names(node)) for node in tree.body]
    home = {}
    for at, _, bound, _ in statements:
        found.update(f"{sections[at]} defines {name} again" for name in bound if home.setdefault(name, at) != at)
    for at, statement, _, used in statements:
        found.update(
            f"{sections[at]} uses {name} from {sections[home[name]]}" for name in used if home.get(name, 0) > at
        )
        found.update(f"{sections[at]} {what}" for what in abilities_used(statement, sections[at]))
    return sorted(found)


def sample(base, listed=("Base", "CLI")):
    """A module of two sections, with `base` as the code of the first."""
    docstring = '"""A sample.\n\nIts sections:\n\n' + "".join(f"    {name}   Its job\n" for name in listed) + '"""'
    lines = [docstring, "from __future__ import annotations", RULE, "# Base", RULE, base]
    return "\n".join([*lines, RULE, "# CLI", RULE, "class Late: pass", "print(Late)"])


class Structure(unittest.TestCase):
    maxDiff = None

    def test_the_module_keeps_its_order_and_its_boundaries(self):
        self.assertEqual(faults(SOURCE), [])

    def test_a_name_from_a_later_section_is_caught_wherever_it_stands(self):
        for code in (
            "def f(): return Late()",
            "def f(a: list[Late]): pass",
            "def f() -> Late: pass",
            "def f():\n    a: Late = 1",
            "a: Late",
            "class A:\n    def f(self): return [lambda: Late for _ in ()]",
            "@Late\ndef f(): pass",
        ):
            with self.subTest(code):
                self.assertEqual(faults(sample(code)), ["Base uses Late from CLI"])

    def test_a_local_or_an_attribute_of_the_same_name_is_no_use(self):
        for code in ("def f(Late): return lambda: Late", "def f(a): return a.Late", "a = [Late for Late in ()]"):
            with self.subTest(code):
                self.assertEqual(faults(sample(code)), [])

    def test_an_ability_in_the_wrong_place_is_caught(self):
        expected = {
            "def f():\n    import socket": "Base imports socket",
            "from urllib.request import urlopen": "Base imports urllib.request",
            "__import__('socket')": "Base runs text as code",
            "import subprocess as quiet": "Base runs a program",
            "from os import system": "Base runs a program",
            "os.execv('git', [])": "Base runs a program",
            "a = f'SELECT {1}'": "Base has SQL",
            "def f(index, text): index.db.execute(text)": "Base has SQL",
            "def f(): print()": "Base prints or exits",
            "def f(): emit(None, '')": "Base prints or exits",
            "sys.stderr.write('')": "Base prints or exits",
            "raise SystemExit": "Base prints or exits",
            "Late = 1": "CLI defines Late again",
        }
        self.assertEqual({code: "; ".join(faults(sample(code))) for code in expected}, expected)

    def test_a_docstring_out_of_step_with_the_banners_is_caught(self):
        for listed in (["CLI", "Base"], ["Base"]):
            self.assertEqual(faults(sample("", listed)), ["the docstring does not list the sections in order"])
