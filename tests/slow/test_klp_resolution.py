"""The real kernel's resolution of a module whose livepatch relocations the builder has edited."""

import re

from livesmith_kernel.binary import elf
from livesmith_runtime.settings import Settings
from livesmith_verifier.machines import guest_for
from livesmith_verifier.verify import verify
from tests.support.livepatches import HOSTNAMES, build, job_of

RELATIVE = (2, 4)  # R_X86_64_PC32 and R_X86_64_PLT32


async def references_checked(target, binary, folder):
    """Compares each reference to a livepatch symbol, in the loaded code, with kallsyms."""
    name, checked = elf.modinfo(binary)["name"], []
    async with guest_for(target, folder, Settings(), parallel=False) as guest:
        await guest.put("lp.ko", binary)
        assert (await guest.step("enable_patch", name, "lp.ko")).status == 0
        code = elf.ObjectFile(binary).function_code()
        wanted = [
            (section.removeprefix(".text."), offset, kind, found[1], int(found[2]), addend)
            for section, (_, relocations) in code.items()
            for offset, kind, symbol, addend in relocations
            if (found := re.fullmatch(r"\.klp\.sym\.vmlinux\.(.+),(\d+)", str(symbol)))
            and not section.startswith(".text.unlikely")
        ]
        symbols = (await guest.run("cat", "/proc/kallsyms", quiet=True)).text
        loaded = {}
        for function in {function for function, *_ in wanted}:
            size = str(len(code[f".text.{function}"][0]))
            start = re.search(rf"^(\w+) . {re.escape(function)}\t\[{name}\]", symbols, re.MULTILINE)
            text = (await guest.step("peek", name, function, size)).text
            loaded[function] = int(start[1], 16), bytes.fromhex(text)
    for function, offset, kind, symbol, position, addend in wanted:
        start, text = loaded[function]
        address = re.findall(rf"^(\w+) . {re.escape(symbol)}$", symbols, re.MULTILINE)[position - 1]
        value = int(address, 16) + addend - (start + offset if kind in RELATIVE else 0)
        assert text[offset : offset + 4] == (value % 2**32).to_bytes(4, "little"), symbol
        checked.append(symbol)
    return checked


async def test_each_reference_leads_to_its_symbol_and_a_missing_one_is_named(debian, tmp_path):
    binary = await build(debian, "lp_hostnames", HOSTNAMES)
    checked = await references_checked(debian, binary, tmp_path)
    sections = elf.ObjectFile(binary).sections
    walks = sum(each.size // 24 for each in sections if each.name.startswith(".klp.rela."))
    assert walks == len(set(checked)) < len(checked)

    lacking = binary.replace(b".klp.sym.vmlinux.uts_sem,1", b".klp.sym.vmlinux.no_such,1")
    finding = (await verify(job_of(debian, lacking), Settings())).finding
    assert finding.code == "load_failed" and "symbol 'no_such' not found" in finding.summary
