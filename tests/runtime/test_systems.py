"""What differs between operating systems. Code for macOS is compiled here, but not run."""

import ctypes
import re
import struct
import time

import llvmlite.binding as llvm
import numpy as np
import pytest
from programs import graph, lookup, n, tensor

import tensel
from tensel import relax, tir
from tensel.driver import disk_cache, inspection
from tensel.error import UnsupportedError
from tensel.relax import op
from tensel.runtime.native import bridge, loader
from tensel.runtime.platform import clocks, cores, permissions, system, win32
from tensel.target import Target

APPLE = "arm64-apple-darwin24.0.0"
# Functions of C and POSIX that macOS has had in libSystem since 10.15.
IN_LIBSYSTEM = re.compile(
    r"aligned_alloc|free|getpid|madvise|sched_yield|time|clock_gettime|mem(cpy|move|set)|bzero"
    r"|pthread_(create|join|mutex_(init|lock|unlock)|cond_(init|destroy|wait|signal))"
    r"|(a?(sin|cos|tan)h?|atan2|erf|exp|exp2|expm1|log|log2|log10|log1p|pow|fmod)f?"
)


def undefined_and_defined(mach_o):
    """The external symbols of a Mach-O object for AArch64, without the underscore before each."""
    magic, processor, _, _, commands = struct.unpack_from("<5I", mach_o)
    assert (magic, processor) == (0xFEEDFACF, 0x0100000C)
    undefined, defined, at = set(), set(), 32
    for _ in range(commands):
        kind, size, table, count, strings = struct.unpack_from("<5I", mach_o, at)
        for entry in range(table, table + 16 * count, 16) if kind == 2 else ():  # LC_SYMTAB
            start, flags = struct.unpack_from("<IB", mach_o, entry)
            name = mach_o[strings + start + 1 : mach_o.index(0, strings + start)].decode()
            (defined if flags & 0xE else undefined).add(name)
        at += size
    return undefined, defined


def every_function():
    """A module that applies each elementary function in both widths, beside a convolution."""
    names = sorted(set(tir.op.FLOAT_FUNCTIONS) & set(dir(op)))
    weights = relax.const(np.ones((32, 32, 3, 3), np.float32))

    def body(x, wide, half, image):
        results = [getattr(op, name)(each) for name in names for each in (x, wide)]
        results += [op.power(x, x), op.power(wide, wide), op.add(half, half), op.sort(x)]
        return relax.Tuple([*results, op.nn.conv2d(image, weights), op.nn.softmax(x)])

    wide, half = tensor(n, dtype="float64"), tensor(n, dtype="float16")
    return graph(body, x=tensor(n), wide=wide, half=half, image=tensor(n, 32, 9, 9))


@pytest.fixture
def on_a_mac(monkeypatch):
    """Compiles as a Mac with an M1 would. What the process finds only once, it finds first."""
    loader.support_code(), loader.host_features()
    monkeypatch.setattr(llvm, "get_process_triple", lambda: APPLE)
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "apple-m1")
    monkeypatch.setattr(cores, "_sysctl", lambda name: name.endswith(b"DotProd"))
    monkeypatch.setattr(tensel.target.target, "host_features", loader.host_features.__wrapped__)
    monkeypatch.setattr(tensel.backend.llvm.compiler, "_known_features", cores.features)
    monkeypatch.setattr(tensel.runtime.native.call, "why_cannot_run", lambda *_: "it is for a Mac")
    monkeypatch.setenv("TENSEL_COMPILE_JOBS", "1")


def test_a_mac_is_an_aarch64_host(on_a_mac):
    assert Target().features == ("dotprod", "neon")
    assert Target("aarch64").triple == APPLE
    assert not loader.why_cannot_run("aarch64-apple-darwin23.1.0", ())
    assert "cannot run on" in loader.why_cannot_run("aarch64-unknown-linux-gnu", ())


@pytest.mark.linux
def test_code_for_a_mac_compiles_and_needs_only_libsystem(on_a_mac):
    objects = tensel.compile(every_function(), threads=1)._executable.artifact.objects
    sources = loader.support_source(APPLE), bridge.source(APPLE)
    support, for_python = map(loader.compile_support, sources)
    needed, present = set(), set()
    for undefined, defined in map(undefined_and_defined, [*objects, support, for_python]):
        needed, present = needed | undefined, present | defined
    needed -= present | set(bridge.imports())
    assert {"sinf", "pthread_create", "clock_gettime"} <= needed
    assert {name for name in needed if not IN_LIBSYSTEM.fullmatch(name)} == set()


def test_code_for_a_mac_leaves_the_reserved_register_alone(on_a_mac):
    assembly = inspection.show(every_function(), "asm")
    assert re.search(r"\bx17\b", assembly)
    assert not re.search(r"\b[wx]18\b", assembly)


@pytest.mark.parametrize("target", ["x86-64", "host"])
def test_the_c_library_has_every_function_that_kernels_call(target):
    x, image = np.float32([0.5]), np.ones((1, 32, 9, 9), np.float32)
    results = tensel.compile(every_function(), target)(x, x.astype(float), np.float16(x), image)
    for narrow, wide in zip(results[:-4:2], results[1:-4:2], strict=True):
        np.testing.assert_allclose(narrow, wide, rtol=1e-6)


@pytest.mark.parametrize("is_coarse", [False, True])
def test_the_clocks_count_nanoseconds(is_coarse):
    source = clocks.reader_source("now", system.host_triple(), is_coarse).replace("internal ", "")
    loader.support_code()
    linked = loader.link_library([loader.compile_support(source)], ["now"], {})
    now = ctypes.CFUNCTYPE(ctypes.c_int64)(linked["now"])
    before = now()
    time.sleep(0.1)
    assert 5e7 < now() - before < 5e10


USER, OTHER, ADMINISTRATORS = "S-1-5-21-1-2-3-1000", "S-1-5-21-1-2-3-1001", "S-1-5-32-544"
FULL, READ, APPEND = 0x1F01FF, 0x1200A9, 0x4


@pytest.mark.parametrize(
    ("owner", "grants", "is_trusted"),
    [
        (USER, [(USER, FULL), ("S-1-5-18", FULL), (ADMINISTRATORS, FULL), (OTHER, READ)], True),
        (ADMINISTRATORS, [("S-1-3-4", FULL)], True),
        (OTHER, [(USER, FULL)], False),
        (USER, [(USER, FULL), ("S-1-5-32-545", READ | APPEND)], False),
        (USER, [(win32.EVERYONE, win32.ALL_RIGHTS)], False),
    ],
)
def test_an_access_list_is_trusted_if_only_the_user_can_write(owner, grants, is_trusted):
    assert permissions.by_access_list(USER, owner, grants).is_trusted == is_trusted


@pytest.mark.windows
def test_a_cache_that_everyone_may_write_to_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSEL_CACHE_DIR", str(tmp_path))
    assert disk_cache.why_unusable() == ""
    api, descriptor = win32.library("advapi32"), ctypes.c_void_p()
    parse = api.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert parse("D:(A;;FA;;;WD)", 1, ctypes.byref(descriptor), None)
    assert api.SetFileSecurityW(str(tmp_path), 4, descriptor)
    assert "others can write to it" in disk_cache.why_unusable()


@pytest.mark.windows
def test_the_machine_is_described(monkeypatch):
    assert 2**16 <= cores.level2_cache_bytes() <= 2**25
    monkeypatch.setenv("LOCALAPPDATA", r"C:\Users\Zoë\AppData\Local")
    monkeypatch.delenv("TENSEL_CACHE_DIR", raising=False)
    assert str(disk_cache.folder()) == r"C:\Users\Zoë\AppData\Local\tensel\compiled"


@pytest.mark.windows
def test_a_library_is_not_exported_for_windows(tmp_path):
    with pytest.raises(UnsupportedError, match="made for Linux"):
        tensel.compile(lookup()).export(tmp_path)
