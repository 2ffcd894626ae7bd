"""The installed skills' PowerShell recipes, in a real PowerShell."""

import shutil
import unittest

from support import put
from test_skills import FollowingRecipes

PWSH = shutil.which("pwsh")
OFFLINE = {
    "POWERSHELL_TELEMETRY_OPTOUT": "1",
    "POWERSHELL_UPDATECHECK": "Off",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
}
# What Windows PowerShell 5.1 starts with: text piped to a program is ASCII, and text from one is in a code page.
OLD_ENCODINGS = "$global:OutputEncoding = [Text.Encoding]::ASCII; [Console]::OutputEncoding = [Text.Encoding]::Latin1\n"


@unittest.skipUnless(PWSH, "needs pwsh")
class PowerShell(FollowingRecipes):
    def run_script(self, recipe, repo):
        # The output is captured, as an agent's terminal does, so PowerShell decodes it.
        script = f"{OLD_ENCODINGS}$text = & {{\n{recipe}}} | Out-String\n"
        script += "$bytes = [Text.Encoding]::UTF8.GetBytes($text)\n"
        script += "[Console]::OpenStandardOutput().Write($bytes, 0, $bytes.Length)\nexit $LASTEXITCODE\n"
        path = put(self.scratch / "recipe.ps1", "\ufeff" + script)
        return self.spawn([PWSH, "-NoProfile", "-NonInteractive", "-File", path], cwd=repo, env=OFFLINE)

    def test_every_recipe_runs_and_keeps_text_whole(self):
        self.follow_every_recipe("powershell", self.run_script)
