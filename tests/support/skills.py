"""The recipes of the installed skills, and tests that follow them in any shell."""

import re
import shutil

from support import WINDOWS, read
from support.install import AWKWARD_HOME, SKILLS, Installing

BASH = None if WINDOWS else shutil.which("bash")  # on Windows that name may start WSL
TEXT = "Đà Nẵng → 连接池 🎉 it's $HOME `id` 100% ^&"
HOSTILE_TITLES = [
    r"Costs $& and \1 or \g<0> in C:\new",
    "Use <b>bold</b> and <script>",
    'Fix: "cache" # it\'s {a: b} [c]',
    "--- a rule --- and ---- more",
    "Đà Nẵng → 🎉 \u2028 \x85 \x7f \ufeff \ufffe end",
]


def recipes(text, shell):
    return re.findall(rf"(?ms)^```{shell}\n(.*?)^```$", text)


def with_text(recipe, text):
    return re.sub(r'"(?:body|next_action)": "|"unfinished": \["', lambda start: f"{start[0]}{text} ", recipe)


class FollowingRecipes(Installing):
    """An agent that copies each recipe into its shell, with text of its own."""

    def follow_every_recipe(self, shell, run):
        self.open_sandbox(AWKWARD_HOME)
        self.install()
        repo, output = self.repo(), dict.fromkeys(SKILLS, "")
        self.ok("handoff", "write", "--from-json", "-", stdin={"id": "older", "title": TEXT, "next_action": "Go"})
        for name in ("handoff", "remember", "newchat", "checkpoint", "convolife", "recall", "curate"):
            scripts = recipes(read(self.shared / name / "SKILL.md"), shell)
            self.assertTrue(scripts, name)
            for script in scripts:
                result = run(with_text(script, TEXT.replace("'", "\\u0027") if shell == "bash" else TEXT), repo)
                self.assertEqual(result.code, 0, result)
                output[name] += result.out
                if "queue-over-cron" in script:
                    self.assertIn(TEXT, self.node("queue-over-cron")["body"], name)
        self.assertIn(TEXT, self.text("handoff", "show", "move-orders-to-queue"))
        for name in ("recall", "checkpoint", "handoff"):
            self.assertIn(TEXT, output[name], name)
        self.assertIn("estimate", output["convolife"])
        self.assertEqual(repo.git("status", "--porcelain"), "")
