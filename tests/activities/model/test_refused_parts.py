"""One bad file, or reasoning that is no longer accepted, spoils nothing else."""

import base64
import io
import json
import random
import re

import pytest
from PIL import Image

import headway
from headway.activities.model import pictures
from headway.testing import Response, call, error, raw
from tests.rig import account, agent

EVERY = ["openai", "responses", "anthropic", "gemini", "converse"]
UNREADABLE = error(400, "Could not process image")


def picture(shade, size=(30, 20), file_format="PNG", **options):
    encoded = io.BytesIO()
    Image.new("L", size, shade).save(encoded, file_format, **options)
    return headway.File(encoded.getvalue(), name=f"shade-{shade}")


def damaged(shade):
    return headway.File(picture(shade).data[:45], name=f"damaged-{shade}")


def holds(request, file):
    return f'{base64.b64encode(file.data).decode()}"' in json.dumps(request.body)


def sizes(request):
    found = re.findall(r"iVBOR[\w+/=]+", json.dumps(request.body))
    return [Image.open(io.BytesIO(base64.b64decode(each))).size for each in found]


def refusing(*files, refusal=UNREADABLE):
    return lambda request: refusal if any(holds(request, file) for file in files) else "Seen."


@pytest.mark.parametrize("dialect", EVERY)
async def test_a_tall_picture_is_scaled_and_one_at_the_limit_is_not(scripted, connect, dialect):
    a = scripted(dialect=dialect)
    at_the_limit = picture(2, (20, 8000))
    async with connect(agent(), a=a) as client:
        await client.run("default", "Look", files=[picture(1, (20, 8400)), at_the_limit])
    assert sizes(a.requests[0]) == [(19, 8000), (20, 8000)] and holds(a.requests[0], at_the_limit)


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "GIF", "WEBP"])
def test_a_picture_keeps_its_format(file_format):
    scaled = Image.open(io.BytesIO(pictures.scaled_to_fit(file_format, picture(1, (9000, 90), file_format).data)))
    assert (scaled.format, scaled.size) == (file_format, (8000, 80))


def test_a_heavy_picture_is_made_lighter_and_a_photograph_stays_upright():
    encoded = io.BytesIO()
    Image.frombytes("RGB", (1500, 1000), random.Random(1).randbytes(4_500_000)).save(encoded, "PNG")
    assert pictures.MAX_BYTES / 2 < len(pictures.scaled_to_fit("heavy", encoded.getvalue())) <= pictures.MAX_BYTES
    turned = Image.Exif()
    turned[0x0112] = 6
    photograph = picture(1, (9000, 90), "JPEG", exif=turned).data
    assert Image.open(io.BytesIO(pictures.scaled_to_fit("turned", photograph))).size == (80, 8000)


def test_a_small_file_that_claims_very_many_pixels_is_not_decoded(monkeypatch):
    encoded = io.BytesIO()
    Image.new("1", (9000, 9000)).save(encoded, "PNG")
    decoded = []
    monkeypatch.setattr(Image.core, "new", lambda *arguments: decoded.append(arguments))
    assert pictures.scaled_to_fit("bomb", encoded.getvalue()) == encoded.getvalue()
    assert pictures.is_damaged(encoded.getvalue()) and not decoded


def in_a_stream(code):
    failed = {"type": "response.failed", "response": {"error": {"code": code, "message": "It cannot be used."}}}
    return raw(f"data: {json.dumps(failed)}\n\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dialect", "refusal"),
    [
        *((dialect, UNREADABLE) for dialect in EVERY),
        ("openai", error(400, "You uploaded an unsupported image. Please make sure your image is valid.")),
        *(
            ("responses", in_a_stream(code))
            for code in ("invalid_image", "image_parse_error", "empty_image_file", "image_content_policy_violation")
        ),
    ],
)
async def test_a_refused_picture_alone_is_left_out_for_good(scripted, connect, dialect, refusal):
    bad, good, later = picture(1), picture(2), picture(3)
    a = scripted(refusing(bad, refusal=refusal), dialect=dialect)
    async with connect(agent(), a=a) as client:
        assert (await client.run("default", "Look", files=[bad, good], conversation="c")).output == "Seen."
        assert len(a.requests) == 3 and holds(a.requests[-1], good)
        assert (await client.run("default", "And this", files=[later], conversation="c")).output == "Seen."
    last = a.requests[-1]
    assert len(a.requests) == 4 and holds(last, good) and holds(last, later)
    assert "shade-1 is not shown: the model's provider refused it" in json.dumps(last.body)


async def test_damaged_pictures_are_found_with_one_request(scripted, connect):
    bad = [damaged(1), damaged(200)]
    good = [picture(shade) for shade in range(5)]
    a = scripted(refusing(*bad))
    async with connect(agent(), a=a) as client:
        await client.run("default", "Look", files=[bad[0], *good, bad[1]])
    assert len(a.requests) == 2 and all(holds(a.requests[1], file) for file in good)


async def test_two_refused_pictures_cost_no_other_and_are_named(scripted, connect):
    files = [picture(shade) for shade in range(4)]
    a = scripted(refusing(files[0], files[2]))
    async with connect(agent(), a=a) as client:
        turn = await client.run("default", "Look", files=files)
        assert (await account(client, turn)).requests[-1].refused_files == ("shade-0", "shade-2")
    assert [holds(a.requests[-1], file) for file in files] == [False, True, False, True]


@pytest.mark.slow
async def test_a_picture_that_went_with_too_many_others_can_be_sent_again(scripted, connect):
    files = [picture(shade) for shade in range(9)]
    a = scripted(refusing(*files[:4]))
    async with connect(agent(), a=a) as client:
        await client.run("default", "Look", files=files, conversation="c")
        assert len(a.requests) == 33 and "or a file that came with it" in a.requests[-1].last_message
        await client.run("default", "This one", files=files[-1:], conversation="c")
    assert len(a.requests) == 34 and len(sizes(a.requests[-1])) == 1


async def test_a_tools_refused_pdf_spoils_no_other(scripted, connect):
    bad, good = headway.File(b"%PDF-1.4 locked"), headway.File(b"%PDF-1.4 fine")

    def fetch():
        return bad

    a = scripted(call("fetch"), refusing(bad, refusal=error(400, "The PDF specified was not valid.")))
    async with connect(agent(fetch), a=a) as client:
        assert (await client.run("default", "Compare", files=[good])).output == "Seen."
    assert len(a.requests) == 3 and holds(a.requests[2], good)


@pytest.mark.slow
async def test_the_search_for_a_bad_picture_ends(scripted, connect):
    a = scripted(UNREADABLE)
    async with connect(agent(), a=a) as client:
        turn = await client.run("default", "Look", files=[picture(shade) for shade in range(20)])
    assert turn.status == "BLOCKED" and len(a.requests) == 33


async def test_a_refusal_of_something_else_leaves_no_picture_out(scripted, connect):
    a = scripted(error(400, "temperature must be at most 2."))
    async with connect(agent(), a=a) as client:
        assert (await client.run("default", "Look", files=[picture(1)])).status == "BLOCKED"
    assert len(a.requests) == 1


def look():
    return "Saw it."


@pytest.mark.parametrize(
    ("dialect", "refusal"),
    [
        ("responses", error(400, "The item rs_1 could not be verified.", code="invalid_encrypted_content")),
        ("responses", in_a_stream("invalid_encrypted_content")),
        ("anthropic", error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")),
        ("converse", error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")),
        ("gemini", error(400, "Corrupted thought signature.")),
    ],
)
async def test_refused_reasoning_is_left_out_for_good_and_new_reasoning_is_kept(scripted, connect, dialect, refusal):
    def thinking(thought):
        return Response(reasoning=thought, calls=call("look").calls)

    a = scripted(thinking("Old thought."), "Done.", refusal, thinking("New thought."), "Done.", dialect=dialect)
    async with connect(agent(look), a=a) as client:
        for message in ("One", "Two", "Three"):
            turn = await client.run("default", message, conversation="c")
            assert turn.output == "Done."
        assert len((await account(client, turn)).requests) == 1
    sent = [json.dumps(request.body) for request in a.requests]
    assert ["Old thought." in body for body in sent] == [False, True, True, False, False, False]
    assert "New thought." in sent[-1]


async def test_reasoning_is_left_out_only_once(scripted, connect):
    refusal = error(400, "No.", code="invalid_encrypted_content")
    a = scripted(Response(reasoning="Hm.", calls=call("look").calls), refusal, dialect="responses")
    async with connect(agent(look), a=a) as client:
        assert (await client.run("default", "Go")).status == "BLOCKED"
    assert len(a.requests) == 3
