"""libjpeg, libpng, Lua and LAPACK, each by its documented way of reporting an error."""

import ctypes
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import pytest

import pyrtmod
from pyrtmod import ClosedError, NativeExitError, callback
from support import FIXTURES, child, run, script, unavailable

pytestmark = [pytest.mark.linux, pytest.mark.glibc, pytest.mark.toolchain]


class CorruptImage(Exception):
    pass


def installed(name, header):
    try:
        return pyrtmod.load_module(name, header=header)
    except (pyrtmod.NotFoundError, pyrtmod.LoadError) as error:
        unavailable(f"needs the development package of {name}: {error}")


def jpeg_file():
    """8 by 8 pixels of middle gray: all coefficients are zero, and each table has that one code."""

    def segment(marker, data):
        return struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data

    tables = [segment(0xC4, bytes([kind, 1, *bytes(15), 0])) for kind in (0x00, 0x10)]
    frame = segment(0xC0, struct.pack(">BHHB3B", 8, 8, 8, 1, 1, 0x11, 0))
    scan = segment(0xDA, bytes([1, 1, 0, 0, 63, 0]))
    return b"".join([b"\xff\xd8", segment(0xDB, b"\0" + b"\1" * 64), frame, *tables, scan, b"\x3f\xff\xd9"])


def test_libjpeg_reports_a_corrupt_file_and_then_decodes_a_good_one():
    jpeg = installed("jpeg", ["stdio.h", "jpeglib.h"])
    c = jpeg.c

    @callback(noreturn=True)
    def error_exit(common):
        text = ctypes.create_string_buffer(c.JMSG_LENGTH_MAX)
        common.err.format_message(common, text)
        raise CorruptImage(text.value.decode())

    errors, info = jpeg.type("struct jpeg_error_mgr")(), jpeg.type("struct jpeg_decompress_struct")()
    info.err = c.jpeg_std_error(errors)
    errors.error_exit = error_exit
    c.jpeg_CreateDecompress(info, c.JPEG_LIB_VERSION, ctypes.sizeof(info))

    def decode(data):
        try:
            c.jpeg_mem_src(info, data, len(data))
            c.jpeg_read_header(info, 1)
            c.jpeg_start_decompress(info)
            row = (ctypes.c_ubyte * info.output_width)()
            c.jpeg_read_scanlines(info, (ctypes.POINTER(ctypes.c_ubyte) * 1)(row), 1)
            return bytes(row)
        finally:
            c.jpeg_abort_decompress(info)

    with pytest.raises(CorruptImage, match="Not a JPEG file"):
        decode(b"GIF89a" + bytes(50))
    with pytest.raises(CorruptImage, match="Bogus Huffman table"):
        decode(jpeg_file().replace(b"\xc4\x00\x14\x00\x01", b"\xc4\x00\x14\x00\xff"))
    assert decode(jpeg_file()) == b"\x80" * 8
    c.jpeg_destroy_decompress(info)


def png_file(pixels):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">II5B", 3, 1, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def test_libpng_reports_a_corrupt_file_and_then_decodes_a_good_one():
    module = installed("png16", "png.h")
    c = module.c

    @callback(noreturn=True)
    def on_error(png, message):
        raise CorruptImage(message.decode())

    def decode(data):
        rest = bytearray(data)

        def read(png, target, size):
            if size > len(rest):
                c.png_error(png, "the file is cut short")
            pyrtmod.view(target, size)[:] = rest[:size]
            del rest[:size]

        png = c.png_create_read_struct(c.PNG_LIBPNG_VER_STRING, None, on_error, None)
        info = c.png_create_info_struct(png)
        try:
            c.png_set_read_fn(png, None, read)
            c.png_read_info(png, info)
            c.png_read_row(png, row := bytearray(3), None)
            return row
        finally:
            c.png_destroy_read_struct(png, info, None)

    good = png_file(zlib.compress(b"\0abc"))
    for data, message in [(bytes(50), "Not a PNG file"), (png_file(b"damaged"), "IDAT"), (good[:30], "cut short")]:
        with pytest.raises(CorruptImage, match=message):
            decode(data)
    assert decode(good) == b"abc"


def test_every_lua_error_from_python_reaches_pcall():
    c = installed("lua5.4", ["lua.h", "lauxlib.h", "lualib.h"]).c
    ended = []

    def fail(state):
        try:
            c.luaL_error(state, "number %d", c.lua_tointegerx(state, 1, None))
        finally:
            ended.append(None)

    state = c.luaL_newstate()
    c.luaL_openlibs(state)
    c.lua_pushcclosure(state, fail, 0)
    c.lua_setglobal(state, "fail")
    program = """
        local arrived = 0
        for n = 1, 10000 do
            local call = n % 10 == 0 and coroutine.wrap(fail) or fail
            local ok, message = pcall(call, n)
            if not ok and message == "number " .. n then arrived = arrived + 1 end
        end
        return arrived
    """
    assert c.luaL_loadstring(state, program) == c.lua_pcallk(state, 0, 1, 0, 0, None) == 0
    assert c.lua_tointegerx(state, -1, None) == len(ended) == 10_000
    c.lua_close(state)


def test_lapacks_xerbla_is_an_exception():
    def factor(lapack, rows):
        getrf = lapack.declare("void dgetrf_(int *m, int *n, double *a, int *lda, int *pivots, int *info)")
        matrix, one = (ctypes.c_double * 1)(4.0), ctypes.c_int(1)
        getrf(ctypes.c_int(rows), one, matrix, one, ctypes.c_int(), info := ctypes.c_int(-1))
        return info.value

    found = Path("/usr/lib").glob("*/lapack/liblapack.so.3")  # OpenBLAS's xerbla only prints
    reference = next(found, None) or unavailable("needs Debian's liblapack3")
    lapack = pyrtmod.load_module(reference)
    with pytest.raises(NativeExitError, match=r"liblapack.* called exit\(0\)"):
        factor(lapack, -1)
    with pytest.raises(ClosedError):
        factor(lapack, 1)
    assert factor(pyrtmod.load_module(reference), 1) == 0


@pytest.fixture(scope="module")
def fortran(tmp_path_factory):
    if not shutil.which("gfortran"):
        unavailable("needs gfortran")
    output = tmp_path_factory.mktemp("fortran") / "libstopping.so"
    source = FIXTURES / "unwind" / "stopping.f90"
    subprocess.run(["gfortran", "-shared", "-fPIC", "-fcheck=bounds", source, "-o", output], check=True)
    return output


def test_fortrans_stop_with_a_runtime_that_was_loaded_before(fortran):
    code = """
        import ctypes
        ctypes.CDLL("libgfortran.so.5")
        for status in (3, 4):
            try:
                pyrtmod.load_module(path).declare("void report_and_stop(int)")(status)
            except pyrtmod.NativeExitError as error:
                print("raised", error.status, flush=True)
    """
    assert child(code, path=fortran).split("\n") == ["giving up", "raised 3", "giving up", "raised 4"]


def test_a_fresh_copy_has_a_fresh_runtime(fortran, tmp_path):
    code = """
        import locale
        locale.setlocale(locale.LC_ALL, "C.UTF-8")
        os.chdir(folder)
        def attempt(name, n):
            try:
                print(pyrtmod.load_module(path).declare(f"int {name}(int)")(n), flush=True)
            except pyrtmod.NativeExitError as error:
                print("raised", error.status, locale.nl_langinfo(locale.CODESET), flush=True)
        for name, n in [("element", 4), ("element", 5), ("save", 7), ("print_checked", 5), ("read_missing", 0), ("save", 0)]:
            attempt(name, n)
    """
    done = run("-c", script(code, path=fortran, folder=tmp_path))
    assert done.stdout.splitlines() == [*(f"raised {status} UTF-8" for status in (2, 2, 7, 5, 2)), "0"]
    assert done.returncode == 0 and done.stderr.count("of array 'table' above upper bound") == 2
    assert (tmp_path / "result").read_text() == "0\n"


@pytest.mark.parametrize("before", ["", "ctypes.CDLL('libgfortran.so.5')"])
def test_a_units_output_is_written_at_the_stop(fortran, tmp_path, before):
    code = f"""
        import ctypes
        {before}
        os.chdir(folder)
        try:
            pyrtmod.load_module(path).declare("int save(int)")(7)
        except pyrtmod.NativeExitError:
            print(open("result").read())
    """
    assert run("-c", script(code, path=fortran, folder=tmp_path)).stdout.split() == ["7"]


def test_code_that_is_loaded_after_a_stop_has_its_output_written(fortran, tmp_path):
    code = """
        import contextlib, ctypes
        os.chdir(folder)
        with contextlib.suppress(pyrtmod.NativeExitError):
            pyrtmod.load_module(path).declare("int element(int)")(4)
        ctypes.CDLL(other).leave_open()
    """
    run("-c", script(code, path=fortran, folder=tmp_path, other=shutil.copy(fortran, tmp_path / "libother.so")))
    assert (tmp_path / "log").read_text() == "written\n"


@pytest.mark.parametrize(("before", "after"), [("ctypes.CDLL(other)", ""), ("", "ctypes.CDLL(other)")])
def test_a_stop_that_would_leave_a_unit_locked_for_other_users_ends_the_process(fortran, tmp_path, before, after):
    code = f"""
        import ctypes
        {before}
        print_checked = pyrtmod.load_module(path).declare("int print_checked(int)")
        {after}
        try:
            print_checked(5)
        finally:
            print("went on")
    """
    done = run("-c", script(code, path=fortran, other=shutil.copy(fortran, tmp_path / "libother.so")))
    assert done.returncode == 5 and "went on" not in done.stdout
