"""Builds the stand-in for the ROCm libraries that CuPy's wheel links to.

Usage: build.py PACKAGES OUTPUT, where PACKAGES holds that wheel's contents.
"""

import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from elftools.elf.elffile import ELFFile

SOURCES = sorted(Path(__file__).with_name("runtime").glob("*.cpp"))
RUNTIME = "libamdhip64.so.7"


def find_imports(packages):
    """The ROCm libraries that CuPy needs, and their functions by symbol version."""
    libraries, functions = {"libhiprtc.so.7"}, defaultdict(set)  # that one it opens by name
    for path in packages.rglob("*.so"):
        with path.open("rb") as file:
            module = ELFFile(file)
            needed = module.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
            libraries |= {tag.needed for tag in needed if re.search("hip|roc|rccl", tag.needed)}
            needs = module.get_section_by_name(".gnu.version_r")
            versions = module.get_section_by_name(".gnu.version")
            for number, symbol in enumerate(module.get_section_by_name(".dynsym").iter_symbols()):
                if symbol["st_shndx"] == "SHN_UNDEF" and re.match("_*(hip|roc|nccl)", symbol.name):
                    index = versions.get_symbol(number)["ndx"]
                    version = needs.get_version(index)[1].name if isinstance(index, int) else None
                    functions[version].add(symbol.name)
    return libraries, functions


def build(packages, output):
    libraries, functions = find_imports(packages)
    output.mkdir(parents=True, exist_ok=True)

    # Each function gets a weak stub that fails loudly, and the real ones override theirs.
    stubs = output / "stubs.cpp"
    lines = ['extern "C" int emulator_unsupported(const char*);']
    lines += [
        f'extern "C" [[gnu::weak]] int {name}() {{ return emulator_unsupported("{name}"); }}'
        for name in sorted(set().union(*functions.values()))
    ]
    stubs.write_text("\n".join(lines))
    script = output / "versions.map"
    script.write_text(
        "".join(
            f"{version} {{ global: {'; '.join(sorted(names))}; }};\n"
            for version, names in functions.items()
            if version
        )
    )

    draft = output / "draft.so"
    flags = ["-std=c++17", "-O2", "-Wall", "-shared", "-fPIC", "-fno-semantic-interposition"]
    # The fibers return through hand-made frames, which a shadow stack would refuse.
    flags += ["-fcf-protection=none", f"-Wl,--version-script={script},-soname,{RUNTIME},-Bsymbolic"]
    compiler = os.environ.get("EMULATOR_CXX", "g++")
    subprocess.run([compiler, *flags, *SOURCES, stubs, "-o", draft, "-ldl"], check=True)
    for name in libraries - {RUNTIME}:
        (output / name).unlink(missing_ok=True)
        (output / name).symlink_to(RUNTIME)
    draft.replace(output / RUNTIME)


if __name__ == "__main__":
    build(*map(Path, sys.argv[1:]))
