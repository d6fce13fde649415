"""What a peer's user would run in place of a `ppl` command: `python peer_script.py TASK PEER MODEL DATA OUT`.

Under IPython and with no DATA, it leaves `answer` ready for the prompt.
"""

import sys
import warnings
from importlib import import_module

import numpy as np


def task_named(name):
    module, kind = name.rsplit(".", 1)
    return getattr(import_module(module), kind)()


def main(name, peer, model, data=None, out=None):
    warnings.simplefilter("ignore")
    task = task_named(name)
    solve = getattr(task, f"by_{peer}")(model)

    def answer(data, out=None):
        found = solve(task.read(data))
        if hasattr(found, "to_csv"):
            return found.to_csv(out, index=False)
        return np.savetxt(out, np.asarray(found), "%s", ",") if out else np.asarray(found)

    return answer(data, out) if data else answer


if __name__ == "__main__":
    answer = main(*sys.argv[1:])
