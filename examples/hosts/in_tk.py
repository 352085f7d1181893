"""python -m examples.hosts.in_tk"""

import tkinter

from PIL import ImageTk

import kerosene_async as ka

from .art import SIZE
from .festival import TITLE, Festival


class Window(tkinter.Tk):
    def __init__(self, festival: Festival) -> None:
        super().__init__()
        self.title(TITLE)
        self._festival, self._photo = festival, ImageTk.PhotoImage("RGB", SIZE)
        label = tkinter.Label(self, image=self._photo, borderwidth=0)
        label.bind("<Button-1>", lambda event: festival.release(event.x, event.y))
        label.pack()

    def draw(self) -> None:
        self._photo.paste(self._festival.picture)

    def report_callback_exception(self, kind: object, error: BaseException, trace: object) -> None:
        """Tk would print the error, even Ctrl-C, and carry on. Raised from here, it ends `mainloop`."""
        raise error


def main(festival: Festival) -> None:
    def tick() -> None:
        if not host.tick():
            window.quit()
        window.draw()
        window.after(10, tick)

    with ka.Engine([festival]).hosted() as host:
        window = Window(festival)
        window.after(0, tick)
        window.mainloop()


if __name__ == "__main__":
    main(Festival())
