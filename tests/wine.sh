#!/bin/sh
# Run the suite on Windows CPython and a Windows git under Wine. All of it lives in .wine/.
set -eu
cd "$(dirname "$0")/.."
for tool in wine micromamba; do
    command -v "$tool" >/dev/null || { echo "$tool is not on PATH; install it first" >&2; exit 1; }
done
tools=$PWD/.wine/tools
export WINEPREFIX="$PWD/.wine/prefix" WINEDEBUG=-all
[ -f "$tools/python.exe" ] || micromamba create -q -y -p "$tools" --platform win-64 -c conda-forge python=3.11 m2-git
export HOME="$PWD/.wine/home" WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe="
mkdir -p "$HOME"
[ -d "$WINEPREFIX" ] || wine wineboot --init
WINEPATH=$(printf 'Z:%s;' "$tools" "$tools/Library/bin" "$tools/Library/usr/bin" | tr / '\\')
export WINEPATH
# Through a pipe, because Python cannot use a Unix file or terminal as a Windows handle.
{ true | wine "$tools/python.exe" tests/run.py "$@" 2>&1 || echo "The suite failed."; } | tee .wine/log
! grep -q "^The suite failed" .wine/log
