"""python -m examples.hosts.in_pyglet"""

import pyglet

import kerosene_async as ka

from .art import HEIGHT, SIZE, WIDTH
from .festival import TITLE, Festival


def open_window(festival: Festival) -> None:
    window = pyglet.window.Window(*SIZE, caption=TITLE)
    texture = pyglet.image.Texture.create(*SIZE)

    def on_draw() -> None:
        top_row_first = -3 * WIDTH
        image = pyglet.image.ImageData(*SIZE, "RGB", festival.picture.tobytes(), pitch=top_row_first)
        texture.blit_into(image, 0, 0, 0)
        texture.blit(0, 0)

    def on_mouse_press(x: int, y: int, button: int, modifiers: int) -> None:
        festival.release(x, HEIGHT - 1 - y)

    window.push_handlers(on_draw, on_mouse_press)


def main(festival: Festival) -> None:
    def tick(dt: float) -> None:
        if not host.tick(dt):
            pyglet.app.exit()

    with ka.Engine([festival]).hosted() as host:
        open_window(festival)
        pyglet.clock.schedule_interval(tick, 1 / 60)
        pyglet.app.run()


if __name__ == "__main__":
    main(Festival())
