"""Tries a new grammar in a process of its own, where it may crash or run away without harm.

llguidance recurses along references, so a long chain of them overflows the stack, and some of its
work is outside its own limits, as is all of jsonschema's. This file is also that process's script,
and imports little.
"""

import json
import os
import resource
import subprocess
import sys
import threading
from typing import Any

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

CPU_SECONDS = 3

# A state takes 1-2 kB, and each running request has its own.
LIMITS = LLParserLimits(max_lexer_states=50_000, verbose_errors=False)

_STACK_BYTES = 4 << 20  # Half of what a thread usually has.


def problem(source: str) -> str | None:
    """Why it must not be compiled. The errors of a compiler that survives are left to it."""
    command = [sys.executable, "-P", __file__]
    trial = subprocess.run(command, input=source.encode(), capture_output=True)
    if trial.returncode:
        return (
            f"is too complex: it takes over {CPU_SECONDS} s to compile, or has too long a chain of "
            "$ref or of rules"
        )
    return f"has a schema that is invalid at {json.loads(trial.stdout)}" if trial.stdout else None


def _try(source: str) -> None:
    for grammar in json.loads(source)["grammars"]:
        if "json_schema" in grammar and (fault := _fault(grammar["json_schema"])):
            print(json.dumps(fault))
            return
    LLMatcher(LLTokenizer("byte"), source, log_level=0, limits=LIMITS).compute_bitmask()


def _fault(schema: dict[str, Any]) -> str | None:
    """Only the schema's form is checked, so no `$ref` is followed."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    states_draft = isinstance(schema.get("$schema"), str)
    try:
        draft = validator_for(schema if states_draft else {}, default=Draft202012Validator)
        # Python's patterns are not JSON Schema's, so those are left to the compiler.
        draft.check_schema(schema, format_checker=None)  # type: ignore[call-arg]
    except SchemaError as error:
        return f"{error.json_path[-200:]}: {error.message[:300]}"
    except ValueError as error:
        return f"$schema: {str(error)[:300]}"
    return None


if __name__ == "__main__":
    os.nice(10)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=_try, args=(sys.stdin.read(),)).start()
