import json
import os
import pickle
import signal
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn import Gallery, IrisCode, IrisError
from irisrcnn.encoding.normalization import UNCERTAIN_OUTLINE
from tests.recognition.helpers import make_random_code, perturb_code


def make_gallery(count):
    return Gallery({f"eye {number}": make_random_code(number) for number in range(count)})


def test_distances_are_each_entrys_in_order_and_search_ranks_them():
    gallery, probe = make_gallery(40), perturb_code(make_random_code(7), 3)
    assert gallery.distances(probe).tolist() == [
        probe.distance(make_random_code(n)) for n in range(40)
    ]
    results = gallery.search(probe)
    assert [c.distance for c in results] == sorted(gallery.distances(probe))[:5]
    assert results[0].name == "eye 7" and [c.is_match for c in results] == [True] + [False] * 4
    assert not gallery.search(make_random_code(99))[0].is_match
    assert Gallery().search(probe) == [] and not len(Gallery().distances(probe))


def test_a_shortlist_finds_rotated_codes_and_follows_changes():
    gallery = make_gallery(2500)
    for number, shift in ((0, -14), (1234, 5), (2499, 14)):
        probe = perturb_code(make_random_code(number), shift)
        (best,) = gallery.search(probe, top=1)
        assert (best.name, best.distance) == (
            f"eye {number}",
            probe.distance(make_random_code(number)),
        )
    gallery.remove("eye 3")
    assert gallery.search(probe)[0].name == "eye 2499"
    for _ in range(900):
        gallery.add("late", probe)
    assert [c.name for c in gallery.search(probe, top=2)] == ["late", "eye 2499"]
    assert len({c.name for c in gallery.search(probe, top=400)}) == 400


@given(st.lists(st.text(min_size=1).filter(str.strip), max_size=5))
def test_a_saved_gallery_is_the_same_and_forgets_all_of_a_name(tmp_path_factory, names):
    path, gallery = tmp_path_factory.mktemp("gallery") / "eyes", Gallery()
    for number, name in enumerate([*names, "", *names]):
        gallery.add(name or "gone" * 9, make_random_code(number))
    gallery.add("gone" * 9, make_random_code(77))
    gallery.save(path)
    with Gallery.editing(path) as loaded:
        assert np.array_equal(
            loaded.distances(make_random_code(1)), gallery.distances(make_random_code(1))
        )
        loaded.remove("gone" * 9)
    assert Gallery.load(path).names == names * 2
    left = b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert b"gone" * 9 not in left and make_random_code(77).words.tobytes() not in left


def test_a_subject_is_forgotten_by_directory_and_as_typed():
    names = ["Jose\u0301/left/1", "ann/left", "Jose\u0301/right", "anna/left", "Zoe\u0308"]
    gallery = Gallery({name: make_random_code(number) for number, name in enumerate(names)})
    for name, hint in (("ann", "'ann/' stands for"), ("Anna", "mean 'anna/left'"), ("/", "no '/'")):
        with pytest.raises(IrisError, match=hint):
            gallery.remove("Zo\xeb", name)
    assert gallery.names == names and len(gallery.get_codes("Zo\xeb")) == 1
    gallery.remove("Jos\xe9/", "ann/", "Zo\xeb")
    assert gallery.names == ["anna/left"]
    assert np.array_equal(gallery.get_codes("anna/left")[0].words, make_random_code(3).words)


def test_mistakes_are_named_and_change_nothing():
    gallery = make_gallery(2)
    for mistake, message in (
        (lambda: gallery.add("a", make_random_code(0, "log-gabor")), "cannot be compared"),
        (lambda: gallery.search(make_random_code(0, "log-gabor")), "cannot be compared"),
        (lambda: gallery.add("a", None), "why_no_code"),
        (lambda: gallery.add(7, make_random_code(0)), "must be text"),
        (lambda: gallery.remove("nobody"), "has no 'nobody'"),
        (lambda: gallery.search(make_random_code(0), top=0), "at least 1"),
    ):
        with pytest.raises(IrisError, match=message):
            mistake()
    assert gallery.names == ["eye 0", "eye 1"]


def test_only_an_intact_gallery_of_a_known_version_loads(tmp_path):
    make_gallery(3).save(path := tmp_path / "eyes")
    intact = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        header, codes = json.loads(archive.read("gallery.json")), archive.read("codes.bin")

    def rewrite_gallery(method=zipfile.ZIP_STORED, **changes):
        with zipfile.ZipFile(path, "w", method) as archive:
            archive.writestr("gallery.json", json.dumps(header | changes))
            archive.writestr("codes.bin", codes)
        return path.read_bytes()

    flipped = intact[:3000] + bytes([intact[3000] ^ 1]) + intact[3001:]
    lax = header["scale"] | {"tail_length": -1}
    for content in (
        *(b"", intact[:-30], flipped, pickle.dumps(header), rewrite_gallery(zipfile.ZIP_DEFLATED)),
        *(
            rewrite_gallery(names=["a"]),
            rewrite_gallery(names=[1, 2, 3]),
            rewrite_gallery(scale=lax),
        ),
    ):
        path.write_bytes(content)
        with pytest.raises(IrisError, match="not a gallery"), Gallery.editing(path):
            pass
        assert path.read_bytes() == content
    rewrite_gallery(format_version=3)
    with pytest.raises(IrisError, match="newer"):
        Gallery.load(path)


def test_writers_at_once_lose_nothing(tmp_path):
    def add_entry(number):
        with Gallery.editing(tmp_path / "eyes") as gallery:
            time.sleep(0.02)
            gallery.add(str(number), make_random_code(number))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_entry, range(4)))
    assert sorted(Gallery.load(tmp_path / "eyes").names) == list("0123")


@pytest.mark.skipif(os.name != "posix", reason="modes and SIGKILL")
def test_a_kill_leaves_the_old_gallery_and_nothing_that_others_can_read(tmp_path):
    make_gallery(2).save(path := tmp_path / "eyes")
    dying = (
        "import os, sys, irisrcnn; os.umask(0); os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
        "with irisrcnn.Gallery.editing(sys.argv[1]) as gallery: gallery.remove('eye 0')"
    )
    assert subprocess.run([sys.executable, "-c", dying, path]).returncode == -signal.SIGKILL
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
    assert list(tmp_path.glob(".partial*"))
    (link := tmp_path / "link").symlink_to(path)
    with Gallery.editing(link) as gallery:
        gallery.add("new", make_random_code(5))
    assert Gallery.load(path).names == ["eye 0", "eye 1", "new"]
    assert not list(tmp_path.glob(".partial*"))


def test_a_shortlist_finds_flipped_codes():
    gallery, code = make_gallery(1200), make_random_code(7)
    upside_down = perturb_code(code, 64 + 3)
    mirrored = IrisCode(make_random_code(9999).words, code.scale, mirrored_words=code.words)
    for probe, orientation in ((upside_down, "upside down"), (mirrored, "mirrored")):
        best = gallery.search(probe)[0]
        assert (best.name, best.is_match, best.orientation) == ("eye 7", True, orientation)


def test_a_search_uses_the_threshold_of_a_refitted_encoder():
    code = make_random_code(1)
    refitted = replace(code, scale=replace(code.scale, tail_length=2 * code.scale.tail_length))
    best = make_gallery(2).search(refitted)[0]
    assert best.is_match and best.threshold == refitted.scale.compute_threshold(2)


def test_a_saved_entry_keeps_its_quality_issue(tmp_path):
    code = replace(make_random_code(5), quality_issue=UNCERTAIN_OUTLINE)
    gallery = make_gallery(3)
    gallery.add("poor", code)
    gallery.remove("eye 0")
    gallery.save(tmp_path / "eyes")
    gallery, probe = Gallery.load(tmp_path / "eyes"), make_random_code(9)
    assert gallery.low_quality_names == ["poor"]
    assert gallery.get_codes("poor")[0].quality_issue == UNCERTAIN_OUTLINE
    verdicts = {candidate.name: candidate.verdict for candidate in gallery.search(probe)}
    assert verdicts == {"eye 1": "no match", "eye 2": "no match", "poor": "inconclusive"}
    assert gallery.search(perturb_code(code))[0].is_match
