"""Run a page's examples in order, in the working directory.

    python tests/examples.py PAGE.md [TAG]

pycon and console blocks are run and compared. A block whose first line is a comment with only a
file's name is saved as that file. A block that is opened as "```pycon TAG" runs only for that TAG.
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


def main(page, wanted_tag=""):
    sys.path.append(str(Path.cwd()))  # as at Python's prompt
    runner, names, failures = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS), {}, []
    text = Path(page).read_text("utf-8")
    for language, tag, block in re.findall(r"^```(\w+) ?(\w*)\n(.*?)^```", text, re.M | re.S):
        if tag != wanted_tag:
            continue
        if language == "console":
            failures += failures_in_console(block)
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(block, names, page, page, 0)
            runner.run(test, out=failures.append, clear_globs=False)
            names = test.globs
        elif file := re.match(r"(?://|#) (\w+\.\w+)\n", block):
            Path(file[1]).write_text(block, "utf-8")
    print(*failures, sep="\n")
    return bool(failures) or not ("\n$ " in text or runner.tries)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
