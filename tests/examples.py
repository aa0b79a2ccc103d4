"""Run a page's pycon and console blocks in order, in the working directory.

python tests/examples.py PAGE.md
"""

import doctest
import re
import subprocess
import sys
from pathlib import Path


def failures_in_console(block):
    for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        # A command that shows no output must succeed; its chatter on stderr is not compared.
        got = done.stdout + done.stderr * bool(done.returncode)
        matches = doctest.OutputChecker().check_output(expected, got, doctest.ELLIPSIS)
        if not matches or (done.returncode and not expected):
            yield f"$ {command}\n{got}"


def main(page):
    runner, names, failures = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS), {}, []
    blocks = re.findall(r"^```(pycon|console)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    for language, block in blocks:
        if language == "console":
            failures += failures_in_console(block)
        else:
            test = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0)
            runner.run(test, out=failures.append, clear_globs=False)
            names = test.globs
    print(*failures, sep="\n")
    return bool(failures) or not blocks


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
