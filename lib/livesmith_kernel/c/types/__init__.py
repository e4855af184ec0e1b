"""What the compiler knows of a tree: the types of expressions, and their layouts."""
