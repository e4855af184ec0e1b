"""The short text of a chunk that is embedded. Code itself is left to sparse retrieval."""

import posixpath
import re

from livesmith_advisor.knowledge.chunks import Chunk, SourceType

_COMMENT_WORDS = 14
_PROSE_WORDS = 120
_TELL_NOTHING = {"drivers", "include", "linux", "arch", "kernel", "uapi", "asm"}


def text_to_embed(chunk: Chunk) -> str | None:
    """None for macros, variables and files, whose names say too little to be worth the time."""
    if chunk.source_type != SourceType.SOURCE:
        return plain(" ".join(f"{chunk.title}. {chunk.text}".split()[:_PROSE_WORDS]))
    if chunk.kind not in ("function", "type"):
        return None
    name = plain(chunk.symbol_name)
    folders = plain(posixpath.splitext(chunk.file_path)[0].replace("/", " ")).split()
    place = [word for word in dict.fromkeys(folders) if word not in {*_TELL_NOTHING, *name.split()}]
    about = plain(summary(chunk)).split()[:_COMMENT_WORDS]
    return " ".join((*place[-3:], name, *about))


def summary(chunk: Chunk) -> str:
    """The first sentence of its comment, without the name that kernel-doc starts with."""
    first = re.split(r"\n\n|\n@|\.\s", chunk.comment)[0]
    own_name = rf"^{re.escape(chunk.symbol_name)}(\(\))?\s*[-:]*"
    return " ".join(re.sub(own_name, "", first).split())


def plain(text: str) -> str:
    """The model knows words, and not identifiers."""
    return " ".join(re.sub(r"[_()*{}`=]|-{2,}", " ", text).split())
