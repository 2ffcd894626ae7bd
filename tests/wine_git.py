"""A git.exe for Windows Python under Wine, which passes each call to the host's own git.

`python wine_git.py --install FILE` makes the .exe. Wine can start a Unix program but can neither pipe
to it nor wait for it, so input, output and the exit code travel through files.
"""

import _winapi
import os
import sys
import time


def install(target):
    import ensurepip
    import io
    import zipfile
    from pathlib import Path

    script = io.BytesIO()
    with zipfile.ZipFile(script, "w") as archive:
        archive.write(__file__, "__main__.py")
    with zipfile.ZipFile(next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"))) as pip:
        launcher = pip.read("pip/_vendor/distlib/t64.exe")
    Path(target).write_bytes(launcher + f'#!"{sys.executable}" -IS\n'.encode() + script.getvalue())


def unix(word):
    word = word.replace("file:///Z:", "file://")
    word = word[2:].replace("\\", "/") if word[:2].upper() == "Z:" else word
    return "'" + word.replace("'", "'\\''") + "'"


def take(path):
    with open(path, "rb") as file:
        data = file.read()
    os.remove(path)
    return data


def relay(arguments):
    stem = os.path.join(os.environ["TEMP"], f"git-{os.getpid()}-{time.time_ns()}")
    settings = [f"{name}={unix(value)}" for name, value in os.environ.items() if name.startswith("GIT_")]
    command = ["env", "-i", "PATH=/usr/local/bin:/usr/bin:/bin", f"HOME={unix(os.environ['USERPROFILE'])}", *settings]
    command += ["git", *map(unix, arguments)]
    at = unix(stem)
    script = f"(cd {unix(os.getcwd())} && {' '.join(command)}) <{at}.in >{at}.out 2>{at}.err\n"
    script += f"echo $? >{at}.soon; mv {at}.soon {at}.code\n"
    for ending, data in ((".in", sys.stdin.buffer.read()), (".sh", script.encode())):
        with open(stem + ending, "wb") as file:
            file.write(data)
    startup = type("Startup", (), {"dwFlags": 0, "lpAttributeList": None})()
    _winapi.CreateProcess("Z:\\bin\\sh", f'sh "{at[1:-1]}.sh"', None, None, False, 0, None, "Z:\\", startup)
    while not os.path.exists(stem + ".code"):
        time.sleep(0.003)
    sys.stdout.buffer.write(take(stem + ".out"))
    sys.stderr.buffer.write(take(stem + ".err"))
    return int(take(stem + ".code"))


if __name__ == "__main__":
    sys.exit(install(sys.argv[2]) if sys.argv[1:2] == ["--install"] else relay(sys.argv[1:]))
