import base64
import io
import os
import re

import pytest
from PIL import Image

from tests.support.server import Say, call, error


def picture(desk, name, kind="PNG", size=(8, 6), colour="red", mode="RGB", **options):
    Image.new(mode, size, colour).save(path := desk.project / name, kind, **options)
    return path


def sent(request):
    found = re.findall(rb'(image/\w+)(?:;base64,|","data":")([^"]+)', request.raw)
    return [(kind.decode(), base64.b64decode(data)) for kind, data in found]


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_images_reach_the_model_and_stay_in_the_session(desk, api):
    desk.configure(provider={"api": api})
    files = [picture(desk, f"{kind}.txt", kind) for kind in ("PNG", "JPEG", "GIF", "WEBP")]
    expected = [(f"image/{file.stem.lower()}", file.read_bytes()) for file in files]
    desk.server.script(Say(calls=[("read_image", {"path": file.name}) for file in files[1:]]))
    desk.result("-c", "look", "--image", files[0])
    for file in files:
        file.unlink()
    desk.turn(continue_newest=True)
    assert sent(desk.server.requests[-1]) == expected and desk.logs[0].stat().st_size < 20_000


def test_an_image_is_fitted_to_the_provider(desk):
    desk.configure(name="ollama")
    picture(desk, "wide", size=(6_000, 300))
    picture(desk, "clear", "WEBP", mode="RGBA", colour=(0, 0, 0, 0))
    turned = Image.Exif()
    turned[0x0112] = 6
    picture(desk, "photo", "JPEG", exif=turned)
    Image.frombytes("RGB", (1_500, 1_500), os.urandom(1_500 * 1_500 * 3)).save("noise", "PNG")
    desk.turn(Say(calls=[("read_image", {"path": name}) for name in ("wide", "clear", "photo", "noise")]))
    kinds, contents = zip(*sent(desk.server.requests[-1]), strict=True)
    wide, clear, photo, _ = (Image.open(io.BytesIO(content)) for content in contents)
    assert kinds == ("image/png", "image/png", "image/jpeg", "image/jpeg") and len(contents[3]) <= 3_750_000
    assert (wide.size, clear.getpixel((0, 0)), photo.size) == ((2_000, 100), (255, 255, 255), (6, 8))


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda desk: desk.write("a.png", "text"), "not a PNG"),
        (lambda desk: picture(desk, "a.png", "BMP"), "not a PNG"),
        (lambda desk: desk.write("a.png", picture(desk, "a.png", size=(900, 900)).read_bytes()[:200]), "damaged"),
        (lambda desk: desk.write("a.png", bytes(20 * 2**20 + 1)), "over 20 MiB"),
        (lambda desk: picture(desk, "a.png", size=(10_000, 10_000), colour=0, mode="1"), "pixels"),
        (lambda desk: None, "No such file"),
    ],
)
def test_a_bad_image_is_refused(desk, make, said):
    make(desk)
    assert said in desk.use("read_image", path="a.png").text
    assert said in desk.result("-c", "look", "--image", "a.png", status=2)["error"]["message"]


@pytest.mark.parametrize(
    ("status", "message", "kept"),
    [
        (400, "Could not process image", 1),
        (400, "Something is wrong", 1),
        (500, "Failed to load image or audio file", 1),
        (500, "image input is not supported: no mmproj", 0),
    ],
)
def test_a_rejected_image_blocks_no_later_turn(desk, status, message, kept):
    picture(desk, "good.png")
    bad = picture(desk, "bad.png", colour="blue").read_bytes()
    desk.turn(call("read_image", path="good.png"))

    def answer(request):
        return error(status, message) if ("image/png", bad) in sent(request) else "fine"

    for replies in ([call("read_image", path="bad.png")], []):
        assert desk.turn(*replies, *[answer] * 4, continue_newest=True).stop == "done"
        assert "left out" in desk.warnings[0] and b"bad.png cannot be shown" in desk.server.requests[-1].raw
        assert len(sent(desk.server.requests[-1])) == kept
    desk.turn(call("read_image", path="bad.png"))
    assert sent(desk.server.requests[-1]) == [("image/png", bad)]


def test_a_model_without_vision_is_sent_none(desk):
    desk.configure(model={"vision": False})
    picture(desk, "a.png")
    desk.turn(call("read_image", path="a.png"))
    assert not sent(desk.server.requests[1]) and "cannot be shown" in desk.server.requests[1].results[0]


@pytest.mark.parametrize(
    ("api", "message"),
    [
        ("chat", "Total number of images exceeds the maximum allowed of 4."),
        ("chat", "At most 4 image(s) may be provided in one request."),
        ("responses", "Exceeded maximum number of images (4) allowed in the request."),
        ("anthropic", "Too much media: 0 document pages + 5 images > 4"),
    ],
)
def test_of_too_many_images_the_oldest_go_and_stay_out(desk, api, message):
    desk.configure(provider={"api": api})
    # The first and the fifth are the same picture, as two screenshots may be.
    files = [picture(desk, f"{n}.png", colour=(n % 4, 0, 0) if n < 5 else "blue") for n in range(6)]
    replies = iter([call("read_image", path=file.name) for file in files])
    desk.server.always(lambda request: error(400, message) if len(sent(request)) > 4 else next(replies, "seen"))
    assert desk.turn().stop == "done" and "older ones are left out" in desk.warnings[0]
    assert desk.go_on().stop == "done"
    assert [len(sent(request)) for request in desk.server.requests] == [0, 1, 2, 3, 4, 5, 3, 4, 4]
    assert [content for _, content in sent(desk.server.requests[-1])] == [file.read_bytes() for file in files[2:]]


def test_of_one_step_with_too_many_images_as_many_as_fit_are_shown(desk):
    files = [picture(desk, f"{n}.png", colour=(n, 0, 0)) for n in range(5)]
    reading = Say(calls=[("read_image", {"path": file.name}) for file in files])
    desk.turn(reading, error(400, "Too many images provided. This model supports up to 4 images"))
    assert [content for _, content in sent(desk.server.requests[-1])] == [file.read_bytes() for file in files[1:]]
