"""kpatch as the builder's LivepatchTool, which is `kpatch_build`, and what that must mend."""
