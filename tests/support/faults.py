"""Code that kills the program, or fills its disk, at a chosen file operation."""

KILLED = 77
# Counts each operation that changes the disk. Dying at a read or a flush leaves the same files as dying
# at the next of these. From number FAULT_AT on, the disk is full or the process dead; a write is cut in half.
FAULTS = """
import builtins, errno, os, sqlite3, stat
count = 0

def step(name, needs_space=True, before=lambda: None, error=OSError(errno.ENOSPC, "No space left on device")):
    global count
    if not needs_space and not KILL:
        return
    count += 1
    if count >= FAULT_AT:
        before()
        os.write(2, f"fault at {name}\\n".encode())
        if KILL:
            os._exit(KILL)
        raise error

def audit(event, arguments):
    if event == "open" and isinstance(arguments[0], str) and arguments[2] & os.O_CREAT and not arguments[1]:
        step("open", needs_space=not os.path.exists(arguments[0]))
    elif event in ("os.rename", "os.mkdir", "os.link", "os.remove", "os.rmdir", "os.chmod", "os.truncate"):
        step(event, needs_space=event in ("os.rename", "os.mkdir", "os.link"))

class File:
    def __init__(self, file): self.file = file
    def __getattr__(self, name): return getattr(self.file, name)
    def __enter__(self): return self
    def __exit__(self, *error): self.file.close()
    def write(self, data):
        step("write", before=lambda: (self.file.write(data[: len(data) // 2]), self.file.flush()))
        return self.file.write(data)

class Connection(sqlite3.Connection):
    def execute(self, sql, *values):
        if sql == "COMMIT" and super().execute("PRAGMA database_list").fetchone()[2]:
            step("commit", error=sqlite3.OperationalError("database or disk is full"))
        return super().execute(sql, *values)

real_open, connect, fsync = open, sqlite3.connect, os.fsync
builtins.open = lambda path, mode="r", **options: (File if mode[0] in "wax" else lambda file: file)(
    real_open(path, mode, **options))
sqlite3.connect = lambda *arguments, **options: connect(*arguments, factory=Connection, **options)
if not KILL:  # some file systems find out that they are full only now
    os.fsync = lambda file: (stat.S_ISREG(os.fstat(file).st_mode) and step("fsync"), fsync(file))
sys.addaudithook(audit)
"""
# The system's own refusal, which also reaches the writes inside SQLite.
SIZE_LIMIT = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL if KILL else signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (FAULT_AT, FAULT_AT))
"""
