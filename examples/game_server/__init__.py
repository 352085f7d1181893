"""A multiplayer coin chase: an Engine inside a FastAPI app.

    python -m examples.game_server
    curl -X PUT  http://127.0.0.1:8000/rooms/cave           # open a room
    curl -X POST http://127.0.0.1:8000/rooms/cave/route     # plan a route past its coins, in the background
    curl         http://127.0.0.1:8000/rooms/cave

Players connect to ws://127.0.0.1:8000/rooms/cave/players/NAME, send "up", "down", "left", "right" or "stop",
and get the room's state 30 times a second. There are no accounts: anyone who can connect can do anything.

rooms.py and scores.py are the game, web.py puts it on the network, and __main__.py runs the server.
"""
