"""`path#Name` cites a whole definition, wherever in the file it stands."""

import re
import unittest

from support import Case, note, put, read

from agent_memory import definition_spans

# In each source, `«Name` ends the first line of that definition and `»Name` its last; both are taken out.
SOURCES = {
    "a.py": '''
LIMIT: int = ( «LIMIT
    5
) »LIMIT
# def load(): in a comment
@cached( «load
    size=1,
)
async def load(
    path,
) -> str:
    """def save(): in a string (

at the margin"""
# a comment at the margin
    return path »load

class Store: «Store
    def load(self): «Store.load
        return ")" »Store.load

    class Inner:
        def close(self): pass «Store.Inner.close »Store.Inner.close «close »close »Store
''',
    "a.ts": """
const load = require('./load') // a namesake
export default async function* load<T>(a = {}): Promise<T> { «load
  return `} ${a}
`.replace(/[}']/, '')
} »load
export const $parse = (text: string) => «$parse
  text.trim() »$parse
export interface Shape { «Shape
  area: number
} »Shape
class Store { «Store
  private async save(a: Map<string, (b) => void>): Promise<void> { «Store.save
    save(a)
  } »Store.save
  close = () => { «Store.close
  }; »Store.close
} »Store
Queue.prototype.push = function (job) { «Queue.push «push
}; »Queue.push »push
""",
    "a.go": """
func Load(path string) error { «Load
	return errors.New(`}
`)
} »Load

func (s *Store[T]) Load() rune { «Store.Load
	return '}'
} »Store.Load

const (
	Limit = 5 «Limit »Limit
)

type Store[T any] struct { «Store
} »Store
""",
    "a.rs": """
mod load;
#[inline] «load
pub(crate) async fn load<'a>(path: &'a str) -> &'a str
where
    T: Sized,
{
    r#"}"#
} »load
pub struct Store; «Store »Store
impl<T> fmt::Display for Store<T> {
    fn fmt(&self) -> char { «Store::fmt
        '{'
    } »Store::fmt
}
impl Display for Other {
    fn fmt(&self) {} «Other.fmt »Other.fmt
}
""",
    "A.java": """
public class Store<T> { «Store
  private static final int LIMIT = 5; «LIMIT »LIMIT
  public Store() { «Store.Store
    load("}");
  } »Store.Store
  @Override «Store.load «load
  public <K> Map<K, List<T>> load(String path)
      throws IOException {
    return load(path);
  } »Store.load »load
} »Store
""",
    "A.cs": """
namespace Shop;
public sealed class Store «Store
{
    public int Limit { get; } = 5; «Store.Limit »Store.Limit
    [Obsolete("}")] «Load
    public async Task<int[]> Load<T>(string path)
    {
#if DEBUG
        return await Load(@"c:\\");
#endif
    } »Load
    int Size() => «Size
        5; »Size
} »Store
""",
    "a.md": """
# Guide «guide
## Set up, quickly! «set-up-quickly
```sh
# not a heading
```
### Deeper «Deeper
Text. »set-up-quickly »Deeper

## Other
End. »guide
""",
}


class Finding(unittest.TestCase):
    def test_each_language(self):
        for path, marked in SOURCES.items():
            marks = {}
            for number, line in enumerate(marked.split("\n"), 1):
                for name in re.findall(r" [«»](\S+)", line):
                    marks.setdefault(name, []).append(number)
            text = re.sub(r" [«»]\S+", "", marked)
            found = {name: definition_spans(text, path, name) for name in marks}
            self.assertEqual(found, {name: [tuple(span)] for name, span in marks.items()}, path)
            self.assertEqual(definition_spans(text, path, "Absent.load"), [])


SOURCE = (
    "def load(path):\n    return open(path).read()\n\n\nclass Store:\n    def save(self):\n        return self.all\n"
)


class Citing(Case):
    def setUp(self):
        super().setUp()
        self.api = self.repo(files={"a.py": SOURCE, "a.css": "a {}\n", "a.md": "# Set up\n\nRun it.\n"})
        self.file = self.api.path / "a.py"
        self.write(note("n", body="See a.py#load."), cwd=self.api)

    def anchor(self):
        (anchor,) = self.node("n", cwd=self.api)["anchors"]
        return anchor

    def test_it_is_unchanged_wherever_it_stands_and_whatever_is_beside_it(self):
        put(self.file, "import os\n" + SOURCE.replace("self.all", "None"))
        self.assertEqual(self.anchor(), {"path": "a.py", "line": 2, "status": "unchanged", "name": "load"})

    def test_a_line_added_at_its_end_is_a_change_that_shows_and_can_be_confirmed(self):
        put(self.file, "\n\n" + SOURCE.replace("read()\n", "read()\n    log(path)\n"))
        self.assertEqual((self.anchor()["status"], self.anchor()["now"]), ("changed", {"path": "a.py", "line": 3}))
        self.assertIn("\n+    log(path)\n", self.text("verify", "--diff", cwd=self.api))
        self.assertEqual(self.ok("verify", "n", "--confirm", cwd=self.api)["stale"], [])
        self.assertEqual(self.node("n")["body"], "See a.py#load.")

    def test_it_is_followed_to_another_file(self):
        head, _, rest = SOURCE.partition("\n\n\n")
        self.api.commit({"a.py": f"{rest}    def load(self):\n        pass\n", "b.py": f"import os\n{head}\n"})
        self.assertEqual(self.anchor(), {"path": "b.py", "line": 2, "status": "moved", "name": "load"})
        self.ok("verify", "--fix", cwd=self.api)
        self.assertEqual((self.node("n")["body"], self.anchor()["status"]), ("See b.py#load.", "unchanged"))

    def test_a_name_that_is_gone_is_said_to_be_and_needs_to_be_told_its_new_one(self):
        put(self.file, SOURCE.replace("def load", "def read"))
        self.assertIn("a.py#load is no longer defined", self.text("get", "n", cwd=self.api))
        self.refused("verify", "n", "--confirm", cwd=self.api)
        self.ok("verify", "n", "--confirm", "--at", "a.py#load=a.py#read", cwd=self.api)
        self.assertEqual((self.node("n")["body"], self.anchor()["status"]), ("See a.py#read.", "unchanged"))

    def test_a_name_that_is_missing_or_ambiguous_is_named_on_write(self):
        put(self.file, SOURCE + "class Other:\n    def save(self): pass\n")
        faults = {"a.py#lod": "not defined in a.py", "a.py#save": "ambiguous.* 6, 9", "a.css#a": "not understood"}
        for citation, fault in faults.items():
            (warning,) = self.write(note("n", body=f"See {citation}"), cwd=self.api)["warnings"]
            self.assertRegex(warning, f"{citation} .*{fault}")
        sound = "`a.py#Store.save()`, `a.md#Set up`, owner/repo#12, C# and https://example.com/a.py#load"
        self.assertEqual(self.write(note("n", body=sound), cwd=self.api)["warnings"], [])
        self.assertEqual([each["name"] for each in self.node("n", cwd=self.api)["anchors"]], ["Store.save", "Set up"])

    def test_its_anchor_has_a_key_of_its_own_which_an_older_release_keeps(self):
        self.assertRegex(read(self.store / "notes" / "decision" / "n.md"), r"(?s)\nname_anchors:\n.*name: load")
        self.assertNotIn("\nanchors:", read(self.store / "notes" / "decision" / "n.md"))
