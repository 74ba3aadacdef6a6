"""Compares two compiles of the same files, function by function and relocation by relocation."""

import bisect
import re
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from common import output
from elftools.elf.elffile import ELFFile

# The optimiser numbers its copies of a function, and the compiler its labels, in the order that it meets them.
NUMBERED = re.compile(r"(\.(isra|constprop|part|cold|localalias)(\.\d+)?)+$|(?<=\w)\.\d+$")
PADDING = re.compile(r"(data16 |cs )*(nop|xchg\s+%ax,%ax)")


def in_one_section(path, folder):
    """objdump takes minutes over an object with a section for each inline function."""
    script, merged = Path(folder, "script"), Path(folder, "merged.o")
    script.write_text("SECTIONS { .text : { *(.text .text.*) } }")
    output("ld", "--relocatable", "--force-group-allocation", "--script", script, path, "--output", merged)
    return merged


class Object:
    def __init__(self, path):
        with path.open("rb") as file:
            elf = ELFFile(file)
            sections = list(elf.iter_sections())
            symbols = [(each.name, each.entry) for each in elf.get_section_by_name(".symtab").iter_symbols()]
            self.strings = {
                text for each in sections if ".str1" in each.name for text in each.data().split(b"\0") if text
            }
            self.constants = {
                each.data()[start : start + each["sh_entsize"]]
                for each in sections
                if ".rodata.cst" in each.name
                for start in range(0, each["sh_size"], each["sh_entsize"])
            }
        self.needs = {name for name, entry in symbols if name and entry.st_shndx == "SHN_UNDEF"}
        self.exports = {name for name, entry in symbols if entry.st_info.bind == "STB_GLOBAL"} - self.needs
        self.places = defaultdict(dict)  # by section and start: a symbol's end and name, the first among aliases
        for name, entry in sorted(symbols, key=lambda symbol: symbol[0]):
            if isinstance(entry.st_shndx, int) and entry.st_info.type in ("STT_FUNC", "STT_OBJECT"):
                places = self.places[sections[entry.st_shndx].name]
                places.setdefault(entry.st_value, (entry.st_value + entry.st_size, name))
        self.starts = sorted(self.places[".text"])
        self.code, self.calls, self.tables = defaultdict(list), defaultdict(set), defaultdict(list)
        self._read_code(path)
        self._read_tables(path)

    def _named(self, target, shift=0):
        """A relocation's target, with a place in a section turned into the symbol that is there."""
        base, offset = re.fullmatch(r"(.*?)([+-]0x\w+)?", target).groups()
        if base == ".text":
            start = self.starts[bisect.bisect(self.starts, int(offset or "0", 16) + shift) - 1]
            base = self.places[base][start][1]
        elif base.startswith("."):
            base = "local"
        return NUMBERED.sub("", base)

    def _read_code(self, path):
        for line in output("objdump", "-dr", "--no-show-raw-insn", path).splitlines():
            if found := re.fullmatch(r"\w+ <(.*)>:", line):
                name, body = NUMBERED.sub("", found[1]), []
                self.code[name].append(body)
            elif found := re.fullmatch(r"\s+\w+: (R_\w+)\s+(.*)", line):
                target = self._named(found[2], shift=4)
                body[-1] = f"{re.sub('<.*', '', body[-1])} {found[1]} {target}"
                self.calls[name].add(target)
            elif (found := re.fullmatch(r"\s+\w+:\t(.*?)\s*(?:#.*)?", line)) and not PADDING.match(found[1]):
                jump = re.search(r"\w+ <(.*?)(\+0x\w+)?>", found[1])
                target = NUMBERED.sub("", jump[1]) if jump else ""
                body.append(f"{found[1][: jump.start()]}<{target}>" if jump else found[1])
                if jump and not jump[2]:
                    self.calls[name].add(target)

    def _read_tables(self, path):
        """Virtual tables and other data that point to code."""
        for line in output("objdump", "-r", path).splitlines():
            if found := re.fullmatch(r"RELOCATION RECORDS FOR \[(.*)\]:", line):
                section = found[1]
            elif (found := re.fullmatch(r"(\w+) R_\w+\s+(.*)", line)) and section.startswith(".data"):
                offset = int(found[1], 16)
                for start, (end, name) in self.places[section].items():
                    if start <= offset < end:
                        self.tables[NUMBERED.sub("", name)].append((offset - start, self._named(found[2])))

    def reached(self, name):
        """The outside symbols that a function can get to, which inlining leaves alone."""
        seen = [name]
        for each in seen:
            seen += self.calls[each] - set(seen)
        return set(seen) & self.needs


def verdicts(plain, ahead):
    """For each function and table, and for the file as a whole: how it differs."""
    for what in ("exports", "needs", "strings", "constants"):
        if differing := getattr(plain, what) ^ getattr(ahead, what):
            yield f"other {what}", sorted(differing)[:3]
    for name in plain.tables.keys() & ahead.tables.keys():
        yield ("tables alike" if sorted(plain.tables[name]) == sorted(ahead.tables[name]) else "other table"), name
    for name in plain.code.keys() | ahead.code.keys():
        if name not in plain.code or name not in ahead.code:
            yield "functions wholly inlined on one side", name
        elif sorted(plain.code[name]) == sorted(ahead.code[name]):
            yield "functions alike", name
        elif plain.calls[name] == ahead.calls[name]:
            yield "functions with the same relocations in another order of instructions", name
        elif plain.reached(name) == ahead.reached(name):
            yield "functions inlined differently", name
        else:
            yield "other outside symbols", (name, sorted(plain.reached(name) ^ ahead.reached(name))[:3])


def compare(pairs):
    """Of each file, its plain object and ours. Returns the counts, and by file what order and inlining leave open."""
    counts, remaining = Counter(), defaultdict(list)
    for file, paths in pairs.items():
        if paths[0].read_bytes() == paths[1].read_bytes():
            counts["objects byte for byte alike"] += 1
            continue
        counts["objects compared further"] += 1
        with tempfile.TemporaryDirectory() as folder:
            plain, ahead = (Object(in_one_section(path, folder)) for path in paths)
        for verdict, subject in verdicts(plain, ahead):
            counts[verdict] += 1
            if verdict.startswith("other"):
                remaining[file].append(f"{verdict}: {subject}")
    return "; ".join(f"{count} {verdict}" for verdict, count in counts.items()), remaining
