"""A list, a read and the watch may overtake each other. None may leave a deleted object in the cache."""

import asyncio
from contextlib import aclosing

import pytest

from kuota.api.meta import Packed
from kuota.api.resources import CONFIG_MAPS
from kuota.kube.client import ApiError
from kuota.kube.informer import Informer
from tests.harness import eventually


class SlowClient:
    """The real client. A test decides when the replies and the watch's events arrive."""

    def __init__(self, client):
        self._client, self.get = client, client.get
        self.reply_in_hand = False
        self.hold_replies = self.hold_events = False
        self.break_at = None  # the watch ends just before an event with these bytes
        self.watches = 0

    async def request(self, *arguments):
        reply = await self._client.request(*arguments)
        while self.hold_replies:
            self.reply_in_hand = True
            await asyncio.sleep(0.01)
        return reply

    async def lines(self, *arguments):
        self.watches += 1
        async with aclosing(self._client.lines(*arguments)) as lines:
            async for line in lines:
                while self.hold_events:
                    await asyncio.sleep(0.01)
                if self.break_at and self.break_at in line:
                    raise ApiError(0, "the connection broke")
                yield line


@pytest.fixture
def client(cluster):
    return SlowClient(cluster.box.client)


@pytest.fixture
def informer(space, client):
    informer = Informer(client, CONFIG_MAPS, Packed, f"chosen={space.name}")
    watching = space.cluster.spawn(informer.run())
    add(space, informer, "first")
    yield informer
    watching.cancel()


def add(space, informer, name):
    space.create(CONFIG_MAPS.new(name) | {"metadata": {"name": name, "labels": {"chosen": space.name}}})
    if informer:
        eventually(lambda: name in cached(informer))


def cached(informer):
    return {obj.metadata.name for obj in list(informer.items.values())}


def test_a_slow_list_does_not_bring_back_what_the_watch_saw_deleted(space, client, informer):
    client.hold_replies = True
    listing = space.cluster.spawn(informer.relist())
    eventually(lambda: client.reply_in_hand)
    space.delete("ConfigMap", "first")
    eventually(lambda: cached(informer), set())
    client.hold_replies = False
    listing.result(timeout=20)
    assert cached(informer) == set()


def test_a_slow_watch_does_not_bring_back_what_a_list_saw_deleted(space, client, informer):
    client.hold_events, client.break_at = True, b'"DELETED"'
    add(space, None, "brief")
    space.delete("ConfigMap", "brief")
    space.cluster.wait(informer.relist())
    watches, client.hold_events = client.watches, False
    eventually(lambda: client.watches > watches)
    add(space, informer, "last")
    assert cached(informer) == {"first", "last"}


def test_an_object_leaves_the_selector_though_a_later_version_was_read(space, client, informer):
    client.hold_events = True
    space.patch("ConfigMap", "first", {"metadata": {"labels": None}})
    space.patch("ConfigMap", "first", {"data": {"edited": "again"}})
    space.cluster.wait(informer.fetch(space.name, "first"))
    client.hold_events = False
    add(space, informer, "last")
    assert cached(informer) == {"last"}


def test_an_index_is_up_to_date_before_any_listener_hears(space, informer):
    heard = []
    informer.listeners.append(
        lambda old, new: heard.append((index.count("f"), len(index.get("any")), len(index.keys())))
    )
    index = informer.index(lambda obj: [obj.metadata.name[0], "any"])
    add(space, informer, "fourth")
    space.delete("ConfigMap", "first")
    space.delete("ConfigMap", "fourth")
    eventually(lambda: heard == [(2, 2, 2), (1, 1, 2), (0, 0, 0)])
