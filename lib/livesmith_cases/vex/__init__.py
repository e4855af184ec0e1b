"""OpenVEX documents, with which a scanner stops reporting what a kernel does not need."""
