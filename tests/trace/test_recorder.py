"""`gpufacts.record` where there is no PyTorch, and the format of what it adds to a trace."""

import copy
import gzip
import json
import sys

import msgspec
import pytest
from support.traces import MadeUpTrace

import gpufacts
from gpufacts._trace.reading.kineto import read_kineto
from gpufacts._trace.reading.recording import RecordedFacts
from gpufacts._trace.recorder.saving import save_trace

# As 0.3.0 wrote it. Never edit this: add the next format beside it.
FORMAT_1 = {
    "format": 1,
    "untraced_steps_s": [0.25, 0.5],
    "kernel_parameters": {"/cache/c7.py": ["in_ptr0", "out_ptr0", "xnumel", "XBLOCK"]},
}
FACTS = RecordedFacts(
    untraced_steps_s=(0.25, 0.5),
    kernel_parameters={"/cache/c7.py": ("in_ptr0", "out_ptr0", "xnumel", "XBLOCK")},
)


@pytest.fixture(autouse=True)
def _no_pytorch(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch", raising=False)


def exporter(content):
    def export(path):
        with open(path, "wb") as file:
            file.write(content)

    return export


def test_the_stored_format_is_written_as_released():
    assert json.loads(msgspec.json.encode(FACTS)) == FORMAT_1


@pytest.mark.parametrize("more", [{}, {"a_later_field": [1]}])
def test_the_stored_format_is_read(tmp_path, more):
    made_up = MadeUpTrace().product(64, 64, 64, us=10)
    made_up.header["gpufacts"] = FORMAT_1 | more
    (timeline,) = read_kineto(str(made_up.save(tmp_path / "a.json")), None)
    assert timeline.recorded == FACTS


def test_a_real_trace_keeps_all_that_it_held(llama, tmp_path):
    original = gzip.decompress(llama.read_bytes())
    saved = save_trace(exporter(original), tmp_path, 1, 3, (0.03,))
    assert saved == (tmp_path / "rank3.json.gz", True)
    facts = {"format": 1, "untraced_steps_s": [0.03], "kernel_parameters": {}}
    written = json.loads(gzip.decompress(saved.path.read_bytes()))
    assert written == json.loads(original) | {"gpufacts": facts}
    assert gpufacts.trace(tmp_path).step_s == gpufacts.trace(llama).step_s


def test_inductors_parameters_travel_with_the_trace(tmp_path):
    source = tmp_path / "caché" / "c7.py"
    source.parent.mkdir()
    source.write_text("def triton_poi_fused_0(in_ptr0, out_ptr0, xnumel, XBLOCK : tl.constexpr):\n")
    made_up = MadeUpTrace()
    for file in (source, source, tmp_path / "deleted.py", ""):
        made_up.event("cpu_op", "triton_poi_fused_0", 0, 1, kernel_file=str(file))
    content = made_up.save(tmp_path / "a.json").read_bytes()
    saved = save_trace(exporter(content), tmp_path / "traces", 1, 0, ())
    facts = json.loads(gzip.decompress(saved.path.read_bytes()))["gpufacts"]
    assert facts["kernel_parameters"] == {str(source): ["in_ptr0", "out_ptr0", "xnumel", "XBLOCK"]}
    assert not saved.has_kernels


def test_an_export_that_was_cut_anywhere_is_not_saved(tmp_path):
    content = MadeUpTrace().product(8, 8, 8, us=1.5e-7).save(tmp_path / "a.json").read_bytes()
    for length in range(len(content)):
        with pytest.raises(gpufacts.GpuFactsError, match="Set TMPDIR"):
            save_trace(exporter(content[:length]), tmp_path / "traces", 1, 0, ())
    assert not (tmp_path / "traces").exists()


def test_without_pytorch_the_batches_pass_with_one_warning(tmp_path):
    batches, seen = [object() for _ in range(20)], []
    with pytest.warns(RuntimeWarning, match="has not imported torch") as caught:
        for _ in range(3):
            seen += gpufacts.record(batches, tmp_path / "traces")
    assert seen == batches * 3 and not (tmp_path / "traces").exists()
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_a_job_that_turns_warnings_into_errors_goes_on(tmp_path, capsys):
    assert list(gpufacts.record(range(20), tmp_path / "traces")) == list(range(20))
    assert capsys.readouterr().err.count("has not imported torch") == 1


def test_the_wrapper_stands_in_for_its_loader(tmp_path):
    class Loader(list):
        sampler = "the sampler"

    wrapper = gpufacts.record(Loader("abc"), tmp_path)
    assert (len(wrapper), wrapper.sampler, len(copy.copy(wrapper))) == (3, "the sampler", 3)
    endless = gpufacts.record(iter(int, 1), tmp_path)
    assert endless and not gpufacts.record([], tmp_path)
    with pytest.raises(TypeError, match="has no len"):
        len(endless)


@pytest.mark.parametrize(
    "options", [{"warmup": -1}, {"steps": 0}, {"steps": 2.5}, {"warmup": "3"}, {"folder": None}]
)
def test_bad_arguments_are_refused_at_once(options):
    with pytest.raises(gpufacts.InputError, match=f"^{next(iter(options))} must be"):
        gpufacts.record([], **{"folder": "traces"} | options)
