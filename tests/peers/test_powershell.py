"""The installed skills' PowerShell recipes in a real PowerShell, locked down as AppLocker leaves it."""

import json
import shutil
import unittest

from support import put
from support.permissions import allowed_lines
from support.skills import FollowingRecipes

PWSH = shutil.which("pwsh")
OFFLINE = {
    "POWERSHELL_TELEMETRY_OPTOUT": "1",
    "POWERSHELL_UPDATECHECK": "Off",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
}
# As in Windows PowerShell 5.1, text piped to a program is ASCII, and double quotes in an argument are lost.
LOCKED_DOWN = """$global:OutputEncoding = [Text.Encoding]::ASCII
$global:PSNativeCommandArgumentPassing = 'Legacy'
$global:ErrorActionPreference = 'Stop'
$ExecutionContext.SessionState.LanguageMode = 'ConstrainedLanguage'
& $args[0]
exit $LASTEXITCODE
"""
# Elsewhere a tool may capture the output, which PowerShell then decodes by the console's code page.
CAPTURED = """$global:OutputEncoding = [Text.Encoding]::ASCII
[Console]::OutputEncoding = [Text.Encoding]::Latin1
$bytes = [Text.Encoding]::UTF8.GetBytes((& $args[0] | Out-String))
[Console]::OpenStandardOutput().Write($bytes, 0, $bytes.Length)
exit $LASTEXITCODE
"""
# For each line: its syntax errors, then each command and each thing that is evaluated.
PARSE = """foreach ($line in Get-Content -Raw $args[0] | ConvertFrom-Json) {
    $errors = $null
    $tree = [Management.Automation.Language.Parser]::ParseInput($line, [ref]$null, [ref]$errors)
    $kinds = $tree.FindAll({ $true }, $true) | ForEach-Object { $_.GetType().Name }
    $plain = '^(ScriptBlock|NamedBlock|Pipeline|CommandExpression|CommandParameter|(String)?ConstantExpression)Ast$'
    "$($errors.Count) $($kinds -notmatch $plain)"
}
"""


@unittest.skipUnless(PWSH, "needs pwsh")
class PowerShell(FollowingRecipes):
    def run_file(self, script, argument, cwd=None):
        path = put(self.scratch / "start.ps1", script)
        return self.spawn([PWSH, "-NoProfile", "-NonInteractive", "-File", path, argument], cwd=cwd, env=OFFLINE)

    def run_recipe(self, recipe, repo=None, within=LOCKED_DOWN):
        return self.run_file(within, put(self.scratch / "recipe.ps1", "\ufeff" + recipe), repo)

    def test_the_lockdown_is_real(self):
        self.assertIn("language mode", self.run_recipe("[Text.UTF8Encoding]::new()").err)
        self.assertEqual(self.run_recipe("'Müller' | cat").out, "M?ller\n")

    def test_every_recipe_runs_and_keeps_text_whole(self):
        self.follow_every_recipe("powershell", self.run_recipe)

    def test_text_is_whole_also_where_the_output_is_captured(self):
        self.follow_every_recipe("powershell", lambda recipe, repo: self.run_recipe(recipe, repo, CAPTURED))

    def test_a_line_that_copilot_is_told_to_allow_is_one_command_of_constants(self):
        lines = list(allowed_lines("powershell", 2000))
        parsed = self.run_file(PARSE, put(self.scratch / "lines.json", json.dumps(lines))).out.splitlines()
        self.assertEqual(len(parsed), len(lines))
        runs_more = [line for line, kinds in zip(lines, parsed) if kinds[0] == "0" and kinds != "0 CommandAst"]
        self.assertEqual(runs_more, [])
