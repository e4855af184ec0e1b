"""The one model of C: tokens, items, statements, control flow, types, edits, kernel primitives."""
