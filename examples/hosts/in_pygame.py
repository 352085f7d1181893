"""python -m examples.hosts.in_pygame"""

import pygame

import kerosene_async as ka

from .art import SIZE
from .festival import TITLE, Festival


class Window:
    def __init__(self, festival: Festival) -> None:
        pygame.display.set_caption(TITLE)
        self._festival, self._screen = festival, pygame.display.set_mode(SIZE)
        self.is_open = True

    def handle_events(self) -> None:
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                self.is_open = False
            elif event.type == pygame.MOUSEBUTTONDOWN:
                self._festival.release(*event.pos)

    def draw(self) -> None:
        self._screen.blit(pygame.image.frombytes(self._festival.picture.tobytes(), SIZE, "RGB"))
        pygame.display.flip()


def main(festival: Festival) -> None:
    window, clock = Window(festival), pygame.Clock()
    with ka.Engine([festival]).hosted() as host:
        while window.is_open and host.tick():
            window.draw()
            clock.tick(60)
            window.handle_events()
    pygame.quit()


if __name__ == "__main__":
    main(Festival())
