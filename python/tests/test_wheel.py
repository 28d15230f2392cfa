import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import omptgt
import pytest

PROGRAM = Path(sys.prefix, "bin/omptgt")
LIBRARIES = Path(sys.prefix, "libexec/omptgt")


def run(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, timeout=120, **options)


def test_importing_it_loads_no_driver_and_no_array_library(with_driver):
    seen = "print('cuda' in open('/proc/self/maps').read(), 'numpy' in sys.modules)"
    code = f"import omptgt, sys; {seen}; omptgt.devices(); {seen}"
    child = run(sys.executable, "-c", code, env=with_driver)
    assert child.stdout == "False False\nTrue False\n", child.stderr


def test_the_program_has_its_libraries_and_they_shadow_nobodys():
    assert run(PROGRAM, "--version").stdout == f"omptgt {omptgt.__version__}\n"
    assert run(PROGRAM, "exec", "sh", "-c", "echo $LD_LIBRARY_PATH").stdout.startswith(
        str(LIBRARIES.resolve())
    )
    assert not list(Path(sys.prefix, "lib").glob("libomptarget*"))


@pytest.mark.skipif(not shutil.which("clang-22"), reason="needs clang 22")
def test_flags_build_a_program_for_a_gpu(tmp_path):
    flags = run(PROGRAM, "flags", "--target", "gfx90a").stdout.split()
    built = run("clang-22", "-O2", *flags, "tests/openmp/programs/device/table.c", "-o", tmp_path / "app")
    assert omptgt.info(tmp_path / "app").targets == {"gfx90a"}, built.stderr
    assert os.access(LIBRARIES / "omptgt/nvptx64-nvidia-cuda/bin/ptxas", os.X_OK)


def test_nothing_needs_a_newer_glibc_than_the_tag_says():
    tag = re.search(r"abi3-manylinux_2_(\d+)", importlib.metadata.distribution("omptgt").read_text("WHEEL"))
    if tag is None:
        pytest.skip("this wheel is for its own machine")
    for file in [PROGRAM, Path(omptgt._native.__file__), *LIBRARIES.glob("*.so.*")]:
        # The program also holds the library that `watch` preloads.
        needed = re.findall(rb"GLIBC_2\.(\d+)", file.read_bytes())
        assert needed or file.name.startswith("libomptgt-tasks"), file
        assert all(int(minor) <= int(tag[1]) for minor in needed), file


def test_watch_and_record_need_nothing_else(tmp_path, with_driver):
    code = "import numpy, omptgt; x = numpy.ones(4, 'f4'); omptgt.load('examples/saxpy.bundle').launch(4, 2, x, x, block=4)"
    watched = run(PROGRAM, "watch", "--json", "--", sys.executable, "-c", code, env=with_driver)
    assert [kernel["name"] for kernel in json.loads(watched.stdout)["kernels"]] == ["saxpy"]
    run(
        PROGRAM,
        "record",
        "-k",
        "saxpy",
        "-o",
        tmp_path / "k.rec",
        "--",
        sys.executable,
        "-c",
        code,
        env=with_driver,
    )
    assert run(PROGRAM, "run", tmp_path / "k.rec", env=with_driver).returncode == 0


def test_it_is_not_itself_taken_for_gpu_code():
    assert omptgt.check(sys.prefix, target="sm_90").results == ()


def test_the_active_environment_includes_what_its_python_imports_from_elsewhere(tmp_path, with_driver):
    shutil.copy("tests/fixtures/saxpy-sm_100a.cubin", tmp_path)
    with_driver |= {"VIRTUAL_ENV": sys.prefix, "PYTHONPATH": str(tmp_path)}
    report = run(PROGRAM, "check", env=with_driver)
    assert report.returncode == 1, report
    assert "saxpy-sm_100a.cubin" in report.stdout and f"(Python {sys.version.split()[0]})" in report.stdout
