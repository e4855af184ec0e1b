"""Variables, initialisation and pointers into the module: what callbacks have to see to."""
