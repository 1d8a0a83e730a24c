"""Tries a new grammar in a process of its own, where it may crash or run away without harm.

llguidance recurses along references, so a long chain of them overflows the stack, and some of its
work is outside its own limits. This file is also that process's script, and imports little.
"""

import os
import resource
import subprocess
import sys
import threading

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

CPU_SECONDS = 3

# A state takes 1-2 kB, and each running request has its own.
LIMITS = LLParserLimits(max_lexer_states=50_000, verbose_errors=False)

_STACK_BYTES = 4 << 20  # Half of what a thread usually has.


def survives(source: str) -> bool:
    """Whether compiling it ends, be that with an error."""
    command = [sys.executable, "-P", __file__]
    return subprocess.run(command, input=source.encode(), capture_output=True).returncode == 0


def _compile(source: str) -> None:
    LLMatcher(LLTokenizer("byte"), source, log_level=0, limits=LIMITS).compute_bitmask()


if __name__ == "__main__":
    os.nice(10)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=_compile, args=(sys.stdin.read(),)).start()
