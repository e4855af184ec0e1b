"""Which instructions of a module show that a line of its source ran. See docs/builder.md.

`changed` is the way in. It finds a patch's lines (`differences`), and reads the functions that hold
them (`source_flow`). `compiled_lines` gives the other side: where each function is in the module
(`placement`), its blocks (`x86_64.machine_flow`), and what DWARF says of them
(`binary.debug_lines`). `walk` decides how much of that to believe, `witnesses` picks the
instructions to watch, and `source_code` makes a `Code` of them.
"""
