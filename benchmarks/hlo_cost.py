"""Counts the kernel launches and memory traffic in the text of a compiled HLO module."""

import math
import re
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%(\S+) = (.*?) ([a-z-]+)\(([^)]*)\)(.*)$", re.MULTILINE)
_KERNEL_OPCODES = {"fusion", "custom-call", "copy", "sort", "dot", "convolution"}
# A gather or slice reads only part of its operand: at most this multiple of its output's size.
_MAX_GATHER_READ_FACTOR = 4


class Kernel(NamedTuple):
    description: str
    launch_count: int
    total_bytes: int  # read and written by all launches


def count_bytes(shape: str) -> int:
    """Returns the size of an HLO array or tuple `shape`, without cuBLAS's s8 workspaces."""
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", dimensions)))
        for kind, bits, dimensions in re.findall(r"\b([a-z]+)(\d*)\[([\d,]*)\]", shape)
        if kind + bits != "s8"
    )


def list_kernels(hlo_text: str) -> tuple[list[Kernel], int]:
    """Returns the kernels of one call of the module, and the number of its host synchronisations.

    A conditional, or a loop without a known trip count, makes the host wait for the device. Such a
    loop's body counts once.
    """
    computations = {
        "" if is_entry else name: _INSTRUCTION.findall(body)
        for is_entry, name, body in _COMPUTATION.findall(hlo_text)
    }
    kernels: list[Kernel] = []
    host_sync_count = 0
    pending = [("", 1)]
    while pending:
        computation, call_count = pending.pop()
        sizes = {name: count_bytes(shape) for name, shape, *_ in computations[computation]}
        for name, shape, opcode, operands, attributes in computations[computation]:
            trip_count = re.search(r'"known_trip_count":\{"n":"(\d+)"', attributes)
            if opcode in ("while", "conditional") and not trip_count:
                host_sync_count += call_count
            if opcode in ("while", "call"):
                callee = re.findall(r"(?:body|to_apply)=%([\w.-]+)", attributes)[0]
                pending.append((callee, call_count * (int(trip_count[1]) if trip_count else 1)))
            elif opcode in _KERNEL_OPCODES:
                reads = [sizes[operand] for operand in re.findall(r"%([\w.-]+)", operands)]
                if re.search("gather|slice", name):
                    reads = [min(size, _MAX_GATHER_READ_FACTOR * sizes[name]) for size in reads]
                source = "".join(re.findall(r'op_name="([^"]*)"', attributes)[:1])
                total_bytes = call_count * (sizes[name] + sum(reads))
                kernels.append(
                    Kernel(f"{name} {shape[:60]} {source[-90:]}", call_count, total_bytes)
                )
    return kernels, host_sync_count
