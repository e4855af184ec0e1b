"""A made-up vulns.git."""

import pygit2


class VulnsGit:
    def __init__(self, path):
        self.path = path
        self._repository = pygit2.init_repository(path, initial_head="master")

    def commit(self, files):
        """By path, the new bytes of each file, or None to remove it."""
        index = self._repository.index
        for name, data in files.items():
            if data is None:
                index.remove(name)
            else:
                blob = self._repository.create_blob(data)
                index.add(pygit2.IndexEntry(name, blob, pygit2.enums.FileMode.BLOB))
        who = pygit2.Signature("CVE team", "cve@example.org")
        parents = [] if self._repository.head_is_unborn else [self._repository.head.target]
        tree = index.write_tree()
        return str(self._repository.create_commit("HEAD", who, who, "Update", tree, parents))
