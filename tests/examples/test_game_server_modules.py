"""The game server's modules on virtual time, with no server."""

import asyncio
import itertools
import json
import math

import pytest

import kerosene_async as ka
from examples.game_server import rooms
from examples.game_server.rooms import HZ, Lobby, NoSuchRoom, Refused
from examples.game_server.scores import PLACES, Scores
from kerosene_async import testing


class FakeScores:
    def __init__(self):
        self.records = []

    def record(self, player, coins):
        self.records.append((player, coins))


def lobby_engine(**options):
    return testing.engine(Lobby(), provide={Scores: FakeScores()}, fixed_hz=HZ, **options)


async def open_room(engine, name="cave"):
    room = engine.get(Lobby).open(name)
    await engine.settle()
    return room


async def test_a_second_is_thirty_ticks_and_moves_a_player_by_its_speed():
    async with lobby_engine() as engine:
        room = await open_room(engine)
        with room.seat("red") as player:
            player.steer("up")
            player.steer("right")
            await engine.step(HZ)
        state = json.loads(room.state)
    assert state["tick"] == 30
    assert state["players"]["red"]["at"] == [rooms.SIZE / 2 + rooms.SPEED, rooms.SIZE / 2]


async def test_a_coin_is_taken_once_scored_and_replaced():
    async with lobby_engine() as engine:
        room = await open_room(engine)
        with room.seat("red") as player:
            player.at = coin = room.coins[0]
            await engine.step(3)
        assert engine.get(Scores).records == [("red", 1)]
        assert coin not in room.coins and len(room.coins) == rooms.COINS


async def test_a_slow_reader_gets_the_newest_state_and_no_backlog():
    async with lobby_engine() as engine:
        room = await open_room(engine)
        states, ticks = room.states(), []
        for unread in (0, 50):
            await engine.step(unread)
            reading = ka.spawn(anext(states))
            await engine.settle()
            await engine.step()
            ticks.append(json.loads(await reading)["tick"])
        await room.scope.aclose()
        assert [state async for state in states] == []
    assert ticks == [1, 52]


async def test_a_client_that_stops_reading_loses_its_seat(monkeypatch):
    pytest.importorskip("fastapi")
    from examples.game_server import web

    class StalledSocket:
        async def accept(self):
            pass

        async def receive(self, *_):
            await asyncio.Event().wait()

        send_text = receive

    monkeypatch.setattr(web, "SEND_TIMEOUT", 0)
    async with lobby_engine() as engine:
        room = await open_room(engine)
        playing = ka.spawn(web.play(StalledSocket(), engine, "cave", "red"))
        await engine.settle()
        assert list(room.players) == ["red"]
        await engine.step()
        await playing
        assert room.players == {} and not room.scope.closed


async def test_a_crash_closes_that_room_alone():
    async with lobby_engine() as engine:
        doomed, spared = await open_room(engine, "doomed"), await open_room(engine, "spared")
        doomed.plan_route()
        doomed.tick = lambda dt: 1 / 0
        await engine.step(5)
        await doomed.scope.wait_closed()
        assert isinstance(doomed.scope.error.__cause__, ZeroDivisionError)
        assert doomed.planner.cancelled()
        assert engine.running and list(engine.get(Lobby).rooms) == ["spared"] and spared.ticks == 5


async def test_a_room_closes_once_it_has_been_empty_for_long_enough(monkeypatch):
    monkeypatch.setattr(rooms, "EMPTY_TICKS", 10)
    async with lobby_engine() as engine:
        room = await open_room(engine)
        with room.seat("red"):
            await engine.step(20)
        await engine.step(9)
        assert not room.scope.closed
        await engine.step()
        await room.scope.wait_closed()
        assert (engine.get(Lobby).rooms, room.scope.error) == ({}, None)


async def test_a_room_closed_before_its_first_tick_frees_its_name():
    async with lobby_engine() as engine:
        lobby = engine.get(Lobby)
        await lobby.open("cave").scope.aclose()
        with pytest.raises(NoSuchRoom):
            lobby.find("cave")
        assert lobby.open("cave") is lobby.find("cave")


@pytest.mark.parametrize("always_yield", [False, True])
async def test_one_low_job_finds_the_shortest_route_while_the_room_ticks(always_yield, monkeypatch):
    monkeypatch.setattr(rooms, "COINS", 6)
    async with lobby_engine(always_yield=always_yield) as engine:
        room = await open_room(engine)
        room.coins = [(x, 0) for x in (3, 0, 5, 1, 4, 2)]
        for _ in range(3):
            room.plan_route()
        assert [job.priority for job in engine.scheduler.jobs()].count(ka.Priority.LOW) == 1
        while not room.planner.done():
            await engine.step()
    assert sum(itertools.starmap(math.dist, itertools.pairwise(room.route))) == 5


async def test_rooms_players_and_orders_are_bounded():
    async with lobby_engine() as engine:
        lobby = engine.get(Lobby)
        room, *_ = [lobby.open(f"room{n}") for n in range(rooms.MAX_ROOMS)]
        with pytest.raises(Refused, match="there are 64 rooms"):
            lobby.open("one-more")

        seats = [room.seat(f"player{n}") for n in range(rooms.MAX_PLAYERS)]
        player, *_ = [seat.__enter__() for seat in seats]
        with pytest.raises(Refused, match="has 16 players"), room.seat("one-more"):
            pass

        await engine.settle()
        for _ in range(2):
            await engine.step()
            for _ in range(rooms.MAX_ORDERS):
                player.steer("up")
        with pytest.raises(Refused, match="too many orders"):
            player.steer("up")


async def test_only_the_best_scores_are_kept_and_they_outlive_the_engine(tmp_path):
    path = tmp_path / "scores.json"
    async with testing.engine(Scores(path)) as engine:
        for coins in range(1, 31):
            engine.get(Scores).record(f"player{coins}", coins)
        engine.get(Scores).record("player30", 1)
    async with testing.engine(Scores(path)) as engine:
        assert engine.get(Scores).best == {f"player{coins}": coins for coins in range(30, 30 - PLACES, -1)}


async def test_scores_are_saved_each_second_and_only_if_they_changed(tmp_path):
    path = tmp_path / "scores.json"
    async with testing.engine(Scores(path)) as engine:
        await engine.step(70)
        assert not path.exists()
        engine.get(Scores).record("red", 2)
        await engine.step(60)
        assert json.loads(await asyncio.to_thread(path.read_text)) == {"red": 2}


@pytest.mark.parametrize("text", ["", "[1]", '{"red": "many"}'])
async def test_a_file_that_holds_no_scores_stops_the_start_and_is_left_alone(text, tmp_path):
    path = tmp_path / "scores.json"
    path.write_text(text)
    with pytest.raises(ka.ModuleError, match=r"scores\.json is not a table of scores"):
        async with testing.engine(Scores(path)):
            pass
    assert path.read_text() == text
