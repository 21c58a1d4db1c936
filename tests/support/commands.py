"""Running the command line in a subprocess."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "offnominal.daemon"]


def run_command(*arguments):
    """Run `offnominal` with `arguments`, assert that it succeeds, and return its standard output."""
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout
