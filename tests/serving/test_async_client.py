"""What only asyncio has. `test_client.py` runs everything else on both clients."""

import asyncio
import inspect

import pytest

from keras_attention.serving import AsyncClient, Client, ServingError
from tests.serving.fake_server import FakeServer


@pytest.fixture
def server():
    with FakeServer().running() as server:
        yield server


async def hold(server, client):
    """A task whose request the server has, and does not answer."""
    task = asyncio.create_task(client.translate(["hold"]))
    assert await asyncio.to_thread(server.holding.wait, 60)
    return task


def test_both_clients_have_the_same_methods():
    def methods(kind):
        names = (name for name in dir(kind) if not name.startswith("_"))
        return {name: inspect.signature(getattr(kind, name)) for name in names}

    assert methods(AsyncClient) == methods(Client)


def test_tasks_run_side_by_side_and_cancelling_one_reaches_the_server(server):
    async def main():
        async with AsyncClient(server.address, timeout=None) as client:
            held = await hold(server, client)
            answers = await asyncio.gather(*(client.translate([text]) for text in "abcdef"))
            assert answers == [[text] for text in "ABCDEF"]
            held.cancel()
            assert await asyncio.to_thread(server.abandoned.wait, 60)
            assert held.cancelled()
            assert await client.translate(["a"]) == ["A"]

    asyncio.run(main())


def test_closing_fails_the_requests_of_other_tasks(server):
    async def main():
        async with AsyncClient(server.address) as client:
            held = await hold(server, client)
        with pytest.raises(ServingError) as caught:
            await held
        assert caught.value.code.name == "CANCELLED"

    asyncio.run(main())


def test_a_client_outlives_its_event_loop(server):
    client = AsyncClient(server.address)
    assert [asyncio.run(client.translate([text])) for text in "ab"] == [["A"], ["B"]]
    asyncio.run(client.close())
