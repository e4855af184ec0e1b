"""The proposers. Each suggests a patch, and none judges one."""
