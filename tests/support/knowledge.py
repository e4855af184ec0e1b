"""A small made-up kernel with an index, and a stand-in for DashScope's embeddings."""

import json
import zlib

from livesmith_advisor.knowledge.build import Indexer
from livesmith_advisor.knowledge.index import Stores
from livesmith_advisor.knowledge.search import Searcher
from livesmith_advisor.knowledge.settings import KnowledgeSettings
from livesmith_kernel.c import includes
from livesmith_kernel.target import Target
from livesmith_runtime.settings import Settings
from tests.support.toy import TOY, make_toy_target
from tests.support.web import Reply, StandIn

KEY = "sk-embedding-0123456789"
FRAMES = """\
#include <linux/gadget.h>
#include <linux/frame.h>

static DEFINE_MUTEX(frame_lock);

/**
 * frame_rcv - take a frame from the wire, as old_frame_hook() once did
 * @g: the gadget
 */
int frame_rcv(struct gadget *g, int len)
{
	if (len > FRAME_MAX || g->id == MODE_B)
		return -EINVAL;
	return frame_csum(g) + gadget_read(g, len);
}
EXPORT_SYMBOL(frame_rcv);

#ifdef CONFIG_FRAME_DEBUG
void frame_dump(void)
{
}
#endif

static void __init frame_timer_setup(struct gadget *g)
{
	arm(g);
}
"""
HEADER = """\
#ifndef _LINUX_FRAME_H
#define _LINUX_FRAME_H
#define FRAME_MAX (64 * \\
		4)
void frame_in_assembly(void);
static inline int frame_csum(struct gadget *g)
{
	return g->size;
}
#endif
"""
MANUAL = """\
Patching
========

Hidden state
------------

A patch may attach extra state to an object that it cannot make larger, and must
release that state when the object goes away.
"""
MORE = {
    "net/driver.c": FRAMES,
    "include/linux/frame.h": HEADER,
    "arch/x86/boot/main.c": "#define FRAME_MAX 1\n",
    "Documentation/livepatch/state.rst": MANUAL,
    ".config": "CONFIG_FRAME=y\n",
}


def small_kernel(cache, release=TOY, **more):
    target = make_toy_target(cache, release)
    for path, text in (MORE | more).items():
        (target.tree / path).parent.mkdir(parents=True, exist_ok=True)
        (target.tree / path).write_text(text)
    graph = includes.scan(target.tree, [unit.path for unit in target.units])
    target.includes_file.write_text(json.dumps(graph))
    return Target(target.folder)


class Library:
    """All that a test needs to index and to search one target."""

    def __init__(self, folder, target=None, stores=None, **knowledge):
        self.settings = Settings(home=folder / "home", cache=folder / "cache", nats_url=None)
        self.knowledge = KnowledgeSettings(**{"offline": True} | knowledge)
        self.target = target or small_kernel(self.settings.cache)
        release = self.target.release
        self.stores = stores or Stores.of(self.settings, self.knowledge, release)
        self.searcher = Searcher(self.settings, self.knowledge, release, self.stores)
        self.index = self.searcher.index

    def indexer(self, **options):
        return Indexer(self.settings, self.stores, self.target, **options)

    def titles(self, question, **options):
        return [hit.chunk.title for hit in self.searcher.search(question, **options).hits]

    def close(self):
        self.searcher.close()


class DashScopeStandIn(StandIn):
    """Knows the wire format, and gives each text a vector that counts its words."""

    PATH = "/api/v1/services/embeddings/text-embedding/text-embedding"

    def __init__(self):
        super().__init__("dashscope", Reply(b"{}", 404))
        self.texts = []
        self.most = None  # texts, after which it refuses

    def answer(self, request):
        if self.first:
            return self.first.pop(0)
        if request.path != self.PATH:
            return self.otherwise
        body = json.loads(request.body)
        texts, size = body["input"]["texts"], body["parameters"]["dimension"]
        if request.headers["Authorization"] != f"Bearer {KEY}":
            return self.refusal(401, "InvalidApiKey")
        if len(texts) > 10 or (self.most is not None and len(self.texts) >= self.most):
            return self.refusal(400, "InvalidParameter")
        self.texts += texts
        rows = [{"text_index": n, "embedding": _counts(t, size)} for n, t in enumerate(texts)]
        reply = {
            "output": {"embeddings": rows[::-1]},
            "usage": {"total_tokens": 1},
            "request_id": "1",
        }
        return Reply(json.dumps(reply).encode(), headers={"Content-Type": "application/json"})

    def refusal(self, status, code):
        return Reply(json.dumps({"code": code, "message": KEY, "request_id": "1"}).encode(), status)

    @property
    def settings(self):
        return {
            "offline": False,
            "embeddings": "dashscope",
            "embedding_url": f"{self.url}/api/v1",
            "embedding_api_key": KEY,
        }


def _counts(text, size):
    vector = [0.0] * size
    for word in text.lower().split():
        vector[zlib.crc32(word.encode()) % size] += 1
    return vector
