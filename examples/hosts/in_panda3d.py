"""python -m examples.hosts.in_panda3d"""

from direct.showbase.ShowBase import ShowBase
from direct.task.Task import Task
from panda3d.core import CardMaker, Texture, load_prc_file_data

import kerosene_async as ka

from .art import HEIGHT, SIZE, WIDTH
from .festival import TITLE, Festival

SETTINGS = f"""
window-title {TITLE}
win-size {WIDTH} {HEIGHT}
textures-power-2 none
audio-library-name null
clock-mode limited
clock-frame-rate 60
"""


def open_window(festival: Festival) -> ShowBase:
    load_prc_file_data("", SETTINGS)
    base, texture, card = ShowBase(), Texture(), CardMaker("festival")
    texture.setup_2d_texture(*SIZE, Texture.T_unsigned_byte, Texture.F_rgb8)
    card.set_frame_fullscreen_quad()
    base.render2d.attach_new_node(card.generate()).set_texture(texture)

    def draw(task: Task) -> int:
        texture.set_ram_image(festival.picture.tobytes("raw", "BGR", 0, -1))  # bottom row first
        return int(task.cont)

    def click() -> None:
        pointer = base.win.get_pointer(0)
        festival.release(pointer.x, pointer.y)

    base.task_mgr.add(draw, sort=40)  # after the game's tasks, at 0, and before Panda3D renders, at 50
    base.accept("mouse1", click)
    return base


def main(festival: Festival) -> None:
    def tick(task: Task) -> int:
        if not host.tick(base.clock.dt):
            base.userExit()
        return int(task.cont)

    with ka.Engine([festival]).hosted() as host:
        base = open_window(festival)
        base.task_mgr.add(tick)
        base.run()


if __name__ == "__main__":
    main(Festival())
