"""The screen in a browser: the page's canvas."""

import math
from typing import Any

import js
from pyodide.ffi import to_js
from pyodide.ffi.wrappers import add_event_listener, remove_event_listener

import kerosene_async as ka

from .inputs import Inputs
from .sky import Pixels


class Screen(Inputs):
    async def start(self, ctx: ka.Ctx) -> None:
        js.document.title = self.title
        self._canvas = js.document.querySelector("canvas")
        self._canvas.width, self._canvas.height = self.width, self.height
        self._pen = self._canvas.getContext("2d", alpha=False)
        self._pen.font, self._pen.textBaseline = "16px sans-serif", "top"
        # Each look-up on a JavaScript object costs as much as the call, so these are made once.
        self._begin_path, self._arc, self._fill = self._pen.beginPath, self._pen.arc, self._pen.fill
        self._draw_image, self._colour = self._pen.drawImage, ""
        self._listeners = [
            (js.window, "keydown", self._on_key_down),
            (js.window, "keyup", lambda event: self.held.discard(_key_of(event))),
            (js.window, "blur", lambda event: self.held.clear()),  # the keyup will go elsewhere
            (self._canvas, "pointerdown", self._on_pointer_down),
        ]
        for listener in self._listeners:
            add_event_listener(*listener)

    async def stop(self, ctx: ka.Ctx) -> None:
        for listener in self._listeners:
            remove_event_listener(*listener)

    def _on_key_down(self, event: Any) -> None:
        if not (event.ctrlKey or event.metaKey or event.altKey):
            self.press(_key_of(event))

    def _on_pointer_down(self, event: Any) -> None:
        self._clicks.append(complex(event.offsetX, event.offsetY) * self.width / self._canvas.clientWidth)

    def picture(self, pixels: Pixels) -> Any:
        rgba, columns, rows, scale = pixels
        small = js.OffscreenCanvas.new(columns, rows)
        data = js.ImageData.new(js.Uint8ClampedArray.new(to_js(rgba)), columns, rows)
        small.getContext("2d").putImageData(data, 0, 0)
        large = js.OffscreenCanvas.new(columns * scale, rows * scale)
        large.getContext("2d", alpha=False).drawImage(small, 0, 0, large.width, large.height)
        return large.transferToImageBitmap()

    def _use(self, colour: str) -> None:
        if colour != self._colour:
            self._pen.fillStyle = self._colour = colour

    def clear(self, colour: str) -> None:
        self._use(colour)
        self._pen.fillRect(0, 0, self.width, self.height)

    def draw(self, picture: Any, x: int) -> None:
        self._draw_image(picture, x, 0)

    def circle(self, at: complex, radius: float, colour: str) -> None:
        self._use(colour)
        self._begin_path()
        self._arc(at.real, at.imag, radius, 0, math.tau)
        self._fill()

    def text(self, text: str, at: complex) -> None:
        self._use("white")
        self._pen.fillText(text, at.real, at.imag)


def _key_of(event: Any) -> str:
    return event.key.lower().removeprefix("arrow")
