#!/bin/sh
# Run the suite, or the files named, on Windows CPython under Wine. What it installs stays in .wine/.
set -eu
cd "$(dirname "$0")/.."
for tool in wine micromamba; do
    command -v "$tool" >/dev/null || { echo "$tool is not on PATH; install it first" >&2; exit 1; }
done
tools=$PWD/.wine/python
[ -f "$tools/python.exe" ] || micromamba create -q -y -p "$tools" --platform win-64 -c conda-forge python=3.11
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export HOME="$scratch" LANG=C.UTF-8 WINEPREFIX="$PWD/.wine/prefix" WINEDEBUG=-all
export WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe="
# No entry may be empty: at one, Wine's cmd stops looking for a program and reports success.
WINEPATH=$(printf 'Z:%s;Z:%s' "$tools" "$tools/Library/bin" | tr / '\\')
export WINEPATH

# Through pipes, because Python cannot use a Unix file or terminal as a Windows handle.
# Without random addresses, at which Wine now and then fails to start a process.
python() {
    { true | setarch -R wine "$tools/python.exe" "$@" 2>&1 || touch "$scratch/failed"; } | cat
}

[ -d "$WINEPREFIX" ] || wine wineboot --init
# On drive Z:, which is the host's root, so that the host's git sees the same paths.
for name in TEMP TMP; do
    wine reg add 'HKCU\Environment' /f /v $name /d "$(printf 'Z:%s' "$scratch" | tr / '\\')" >/dev/null
done
wineserver --wait
python tests/wine_git.py --install "$tools/Library/bin/git.exe"
python tests/run.py "$@"
[ ! -e "$scratch/failed" ]
