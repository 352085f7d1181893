"""python -m examples.hosts.in_arcade"""

import arcade

import kerosene_async as ka

from .art import HEIGHT, SIZE
from .festival import TITLE, Festival


class Window(arcade.Window):
    def __init__(self, festival: Festival) -> None:
        super().__init__(*SIZE, TITLE, antialiasing=False)
        self._festival = festival
        self._texture = arcade.Texture.create_empty("festival", SIZE)
        self.ctx.default_atlas.add(self._texture)

    def on_draw(self) -> None:
        self._texture.image.paste(self._festival.picture)
        self.ctx.default_atlas.update_texture_image(self._texture)
        arcade.draw_texture_rect(self._texture, self.rect)

    def on_mouse_press(self, x: int, y: int, button: int, modifiers: int) -> None:
        self._festival.release(x, HEIGHT - 1 - y)


def main(festival: Festival) -> None:
    class HostingWindow(Window):
        def on_update(self, delta_time: float) -> None:
            if not host.tick(delta_time):
                arcade.exit()

    with ka.Engine([festival]).hosted() as host:
        HostingWindow(festival).run()


if __name__ == "__main__":
    main(Festival())
