"""How well `recall` answers the model-labelled questions in agent-notes.json, with all its notes in one store.

Each question is asked inside the repository that it is about, and again outside any.
Give the path of another release's .pyz to measure that instead.
"""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from support.recall_quality import answers, figures

if __name__ == "__main__":
    programs = list(map(os.path.abspath, sys.argv[1:]))
    inside, outside = (figures(list(answers(*programs, in_repository=each))) for each in (True, False))
    print(f"{'asked':<36}{'inside':>8}{'outside':>8}")
    for name, value in inside.items():
        print(f"{name:<36}{value:>8.1f}{outside[name]:>8.1f}")
