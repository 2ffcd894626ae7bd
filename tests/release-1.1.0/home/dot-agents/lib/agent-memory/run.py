# Installed by agent-memory setup, which overwrites this file.
import gc
import os
import sys

gc.set_threshold(100000)  # a call is over before collecting would pay
bytes(16 << 20)  # after freeing a block this large, glibc reuses memory instead of asking for new pages
sys.path.append(os.path.dirname(os.path.abspath(__file__)))
from agent_memory import main

os._exit(main())  # everything is flushed and closed, and tearing Python down takes time
