import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from irisrcnn import Gallery
from tests.helpers import read_rows, run_cli, save_image, write_video
from tests.recognition.helpers import make_random_code, render_capture

CASES = Path(__file__).with_name("cases")


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for subject, name in enumerate(("ann", "=bob")):
        save_image(tmp_path / f"known/{name}.png", render_capture(subject).image)
    for subject in range(3):
        save_image(tmp_path / f"new/{subject}.png", render_capture(subject, 1).image)
    save_image(tmp_path / "new/blank.png", np.full((240, 320), 128, np.uint8))
    return tmp_path


def test_match_answers_yes_no_or_why_it_cannot(workspace):
    assert run_cli("match", "known/ann.png", "new/0.png").stdout.startswith("match")
    assert run_cli("match", "known/ann.png", "new/1.png").stdout.startswith("no match")
    assert "no iris found" in run_cli("match", "known/ann.png", "new/blank.png", ok=False).stderr
    assert "check the path" in run_cli("match", "missing.png", "new/0.png", ok=False).stderr


def test_match_names_the_nearest_of_several_and_fails_on_a_broken_one(workspace):
    nearest = "nearest of 3 pairs: ann.png, iris 0 and 0.png, iris 0"
    assert nearest in run_cli("match", "known/ann.png", "new").stdout
    (workspace / "new/broken.png").write_bytes(b"no image")
    assert nearest in run_cli("match", "known/ann.png", "new", ok=False).stdout


def test_enroll_identify_and_forget(workspace):
    def read_answers(ok=True):
        run_cli("identify", "new", "--gallery", "eyes", "-o", "answers.csv", ok=ok)
        return [(row["status"], row["name"]) for row in read_rows(workspace / "answers.csv")]

    assert "2 enrolled" in run_cli("enroll", "known", "-o", "eyes").stdout
    assert "0 enrolled, 2 already there" in run_cli("enroll", "known", "-o", "eyes").stdout
    assert read_answers() == [
        ("match", "ann"),
        ("match", "'=bob"),
        ("no_match", ""),
        ("no_code", ""),
    ]
    run_cli("forget", "=bob", "nobody", "--gallery", "eyes", ok=False)
    run_cli("forget", "ann", "--gallery", "eyes")
    (workspace / "new/broken.png").write_bytes(b"no image")
    assert [status for status, _ in read_answers(ok=False)] == [
        *("no_match", "match", "no_match", "no_code", "error")
    ]


def test_a_file_name_does_not_merge_two_subjects(workspace):
    run_cli("enroll", "known", "-o", "eyes")
    stranger = save_image(workspace / "later/ann.png", render_capture(2).image)
    assert "another eye" in run_cli("enroll", stranger, "-o", "eyes", ok=False).stderr
    run_cli("enroll", stranger, "--name", "cy", "-o", "eyes")
    assert Gallery.load("eyes").names == ["=bob", "ann", "cy"]


def test_a_video_is_enrolled_once_from_a_good_frame(workspace):
    frames = [
        render_capture(2, closed=True).image,
        render_capture(2, 0).image,
        render_capture(2, 2).image,
    ]
    run_cli("enroll", write_video(workspace / "cy.mp4", frames), "-o", "eyes")
    assert Gallery.load("eyes").names == ["cy"]
    assert ": cy " in run_cli("identify", "new/2.png", "--gallery", "eyes").stdout


def test_no_command_writes_over_another_file_or_mixes_encoders(workspace):
    run_cli("enroll", "known", "-o", "eyes")
    before = {name: (workspace / name).read_bytes() for name in ("eyes", "new/0.png")}
    for *command, message in (
        ("enroll", "known", "-o", "new/0.png", "not a gallery"),
        ("identify", "new", "--gallery", "eyes", "-o", "eyes", "not a recorded irisrcnn result"),
        ("enroll", "new", "-o", "eyes", "--encoder", "log-gabor", "cannot be compared"),
        ("identify", "new", "--gallery", "none", "no such gallery"),
    ):
        assert message in run_cli(*command, ok=False).stderr
    assert before == {name: (workspace / name).read_bytes() for name in before}


def test_match_and_identify_name_the_orientation(workspace):
    save_image(workspace / "flipped.png", np.rot90(render_capture(0, 1).image, 2))
    answer = run_cli("match", "known/ann.png", "flipped.png").stdout
    assert answer.startswith("match") and answer.endswith(", upside down\n")
    run_cli("enroll", "known", "-o", "eyes")
    run_cli("identify", "flipped.png", "--gallery", "eyes", "-o", "answers.csv")
    (row,) = read_rows(workspace / "answers.csv")
    assert (row["name"], row["orientation"]) == ("ann", "upside down")


@pytest.mark.parametrize("artifact", ["watermark", "lens"])
def test_two_eyes_with_one_artifact_are_inconclusive(tmp_path, artifact):
    first, second = CASES / f"{artifact}_a.png", CASES / f"{artifact}_b.png"
    assert run_cli("match", first, second).stdout.startswith("inconclusive: ")
    run_cli("enroll", first, "-o", tmp_path / "eyes")
    run_cli("identify", second, "--gallery", tmp_path / "eyes", "-o", tmp_path / "answers.csv")
    (row,) = read_rows(tmp_path / "answers.csv")
    assert (row["status"], row["name"]) == ("inconclusive", "") and row["message"]


@pytest.mark.parametrize(
    "first, second",
    [
        ("defocused_a.png", "defocused_b.png"),
        ("compressed.jp2", "uncompressed.png"),
        ("empty_code.png", "empty_code.png"),
    ],
)
def test_an_iris_without_usable_texture_gets_no_code(tmp_path, first, second):
    answer = run_cli("match", CASES / first, CASES / second, ok=False).stdout
    assert answer.startswith("inconclusive: ") and "gives no code" in answer
    run_cli("enroll", CASES / first, "-o", tmp_path / "eyes", ok=False)
    assert not (tmp_path / "eyes").exists()


def test_a_gallery_of_release_0_2_0_is_searched_and_extended(workspace):
    def identify_cases():
        probes = (CASES / name for name in ("ann.png", "bob.png", "lens_b.png"))
        run_cli("identify", *probes, "new/2.png", "--gallery", "eyes", "-o", "answers.csv")
        return [row["name"] or row["status"] for row in read_rows(workspace / "answers.csv")]

    shutil.copy(CASES / "written_by_0.2.0.gallery", "eyes")
    assert Gallery.load("eyes").names == ["ann/left", "bob/left", "lens_a"]
    assert identify_cases() == ["ann/left", "bob/left", "inconclusive", "no_match"]
    run_cli("enroll", "new/2.png", "--name", "cy", "-o", "eyes")
    assert identify_cases() == ["ann/left", "bob/left", "inconclusive", "cy"]


def test_forget_reports_an_eye_that_remains_under_another_name(workspace):
    run_cli("enroll", "known", "new/0.png", "-o", "eyes")
    assert "remains" not in run_cli("forget", "=bob", "--gallery", "eyes").stdout
    assert "as 'ann' remains as '0'" in run_cli("forget", "ann", "--gallery", "eyes").stdout


def test_a_matching_iris_does_not_let_another_in_under_its_name(workspace):
    run_cli("enroll", "known/ann.png", "-o", "eyes")
    both = np.hstack([render_capture(0, 1).image, render_capture(1).image])
    result = run_cli("enroll", save_image(workspace / "ann.png", both), "-o", "eyes", ok=False)
    assert "1 enrolled, 1 failed" in result.stdout and "another eye" in result.stderr
    assert ": no match" in run_cli("identify", "new/1.png", "--gallery", "eyes").stdout


def test_an_enrolled_eye_is_refused_under_another_subjects_name(workspace):
    run_cli("enroll", "known/=bob.png", "--name", "bob/left", "-o", "eyes")
    for name in ("ann", "bo", "bob/right"):
        result = run_cli("enroll", "new/1.png", "--name", name, "-o", "eyes", ok=False)
        assert "already enrolled as 'bob/left'" in result.stderr
    run_cli("enroll", "new/1.png", "--name", "bob", "-o", "eyes")
    assert Gallery.load("eyes").names == ["bob/left", "bob"]


def test_eyes_that_follow_each_other_in_a_video_are_told_apart(workspace):
    frames = [render_capture(subject, 1).image for subject in (0, 1) for _ in range(3)]
    video = write_video(workspace / "both.mp4", frames)
    assert run_cli("match", video, "known/ann.png").stdout.startswith("match")
    run_cli("enroll", "known", "-o", "eyes")
    run_cli("identify", video, "--gallery", "eyes", "-o", "answers.csv")
    assert [row["name"] for row in read_rows(workspace / "answers.csv")] == ["ann", "'=bob"]
    assert "different eyes" in run_cli("enroll", video, "-o", "eyes", ok=False).stderr


def test_identify_keeps_edited_answers_and_a_foreign_file_with_a_blank_line(workspace):
    run_cli("enroll", "known/ann.png", "-o", "eyes")
    run_cli("identify", "new/0.png", "--gallery", "eyes", "-o", "answers.csv")
    edited = (workspace / "answers.csv").read_text().replace("ann", "Ann Lee")
    for name, content in (("answers.csv", edited), ("notes.csv", "\nmy notes\n")):
        (workspace / name).write_text(content)
        run_cli("identify", "new/0.png", "--gallery", "eyes", "-o", name, ok=False)
        assert (workspace / name).read_text() == content


def test_a_low_quality_entry_is_reported_and_rules_out_no_match(workspace):
    image = render_capture(2).image
    stripes = 1 + 0.4 * np.sin(np.indices(image.shape)[:2].sum(axis=0) / 3)
    save_image(workspace / "known/cy.png", (image * stripes).clip(0, 255).astype(np.uint8))
    stderr = run_cli("enroll", "known", "-o", "eyes").stderr
    assert "cy.png" in stderr and "enroll a better image" in stderr and "ann.png" not in stderr
    run_cli("identify", "new", "--gallery", "eyes", "-o", "answers.csv")
    statuses = [row["status"] for row in read_rows(workspace / "answers.csv")]
    assert statuses == ["match", "match", "inconclusive", "no_code"]


def test_a_low_quality_entry_below_all_candidates_rules_out_no_match(workspace):
    gallery = Gallery({f"eye {number}": make_random_code(number) for number in range(20)})
    code = make_random_code(20)
    gallery.add("blank", replace(code, words=np.zeros_like(code.words), quality_issue="stripes"))
    gallery.save("eyes")
    stdout = run_cli("identify", "new/0.png", "--gallery", "eyes").stdout
    assert "inconclusive (the quality of the entry 'blank'" in stdout
