"""Whole jobs on real libraries, with every structure and number taken from the header."""

import ctypes
import os
import pickle
import zlib
from pathlib import Path

import numpy as np
import pytest

from pyrtmod import load_module
from support import child, need, unavailable

pytestmark = [pytest.mark.linux, pytest.mark.toolchain]
TEXT = b"the quick brown fox " * 5000


@pytest.fixture(autouse=True)
def no_compiler(monkeypatch):
    monkeypatch.setenv("PATH", "")


def installed(library, header, **options):
    try:
        return load_module(library, header=header, **options)
    except (OSError, LookupError) as error:
        unavailable(f"needs {library} and its header: {error}")


def test_sqlite_with_a_python_function():
    module = installed("sqlite3", "sqlite3.h")
    c, db, statement = module.c, module.type("sqlite3 *")(), module.type("sqlite3_stmt *")()

    def shout(context, count, values):
        text = ctypes.string_at(c.sqlite3_value_text(values[0]))
        c.sqlite3_result_text(context, text.upper(), -1, c.SQLITE_TRANSIENT)

    assert c.sqlite3_open(":memory:", db) == c.SQLITE_OK
    assert not c.sqlite3_create_function(db, "shout", 1, c.SQLITE_UTF8, None, shout, None, None)
    assert not c.sqlite3_prepare_v2(db, "SELECT shout(?)", -1, statement, None)
    assert not c.sqlite3_bind_text(statement, 1, "quiet", -1, c.SQLITE_STATIC)
    with pytest.raises(TypeError, match=r"sqlite3_stmt.*sqlite3\b"):
        c.sqlite3_step(db)
    assert c.sqlite3_step(statement) == c.SQLITE_ROW
    assert ctypes.string_at(c.sqlite3_column_text(statement, 0)) == b"QUIET"
    assert (c.sqlite3_finalize(statement), c.sqlite3_close(db)) == (0, 0)
    quoted = c.sqlite3_mprintf("%Q %d", "it's", 7)
    assert quoted == b"'it''s' 7" and c.sqlite3_free(quoted) is None
    assert c.sqlite3_version == c.sqlite3_libversion() == c.SQLITE_VERSION


def test_sqlite_in_a_worker():
    module = pickle.loads(pickle.dumps(installed("sqlite3", "sqlite3.h", isolated=True)))
    c, db, statement = module.c, module.type("sqlite3 *")(), module.type("sqlite3_stmt *")()
    assert c.sqlite3_open(":memory:", db) == c.SQLITE_OK
    assert not c.sqlite3_prepare_v2(db, "SELECT length(?)", -1, statement, None)
    assert not c.sqlite3_bind_text(statement, 1, "quiet", -1, c.SQLITE_TRANSIENT)
    assert (c.sqlite3_step(statement), c.sqlite3_column_int(statement, 0)) == (c.SQLITE_ROW, 5)
    with pytest.raises(TypeError, match="sqlite3_stmt"):
        c.sqlite3_step(db)
    assert c.sqlite3_version == c.SQLITE_VERSION


def test_zlib_streaming():
    z = installed("z", "zlib.h").c
    stream, chunk, packed = z.z_stream(next_in=TEXT, avail_in=len(TEXT)), bytearray(64), b""
    assert z.deflateInit(stream, z.Z_BEST_SPEED) == z.Z_OK
    status = z.Z_OK
    while status == z.Z_OK:
        stream.next_out, stream.avail_out = chunk, len(chunk)
        status = z.deflate(stream, z.Z_FINISH)
        packed += chunk[: len(chunk) - stream.avail_out]
    assert (status, z.deflateEnd(stream)) == (z.Z_STREAM_END, z.Z_OK)
    assert zlib.decompress(packed) == TEXT and stream.total_in == len(TEXT)


def test_libc_checks_lengths_and_shares_its_variables():
    c = installed("c", ["unistd.h", "stdio.h", "time.h"]).c
    with pytest.raises(ValueError, match="4000"):
        c.read(0, bytearray(4), 4000)
    assert c.fileno(c.stderr) == c.STDERR_FILENO
    assert c.gmtime(c.time_t(86400 * 365))[0].tm_year == 71
    entries = iter(c.__environ[index] for index in range(1 << 16))
    assert b"PATH=" in iter(entries.__next__, None)


@pytest.mark.peers
def test_curl_on_a_file(tmp_path):
    (tmp_path / "page").write_bytes(TEXT)
    c, parts = installed("curl", "curl/curl.h").c, []

    def receive(data, size, count, _):
        parts.append(data[: size * count])
        return size * count

    handle, length = c.curl_easy_init(), c.curl_off_t()
    assert not c.curl_easy_setopt(handle, c.CURLOPT_URL, (tmp_path / "page").as_uri())
    assert not c.curl_easy_setopt(handle, c.CURLOPT_WRITEFUNCTION, c.curl_write_callback(receive))
    assert c.curl_easy_perform(handle) == c.CURLE_OK and b"".join(parts) == TEXT
    assert not c.curl_easy_getinfo(handle, c.CURLINFO_SIZE_DOWNLOAD_T, ctypes.byref(length))
    assert length.value == len(TEXT)
    c.curl_easy_cleanup(handle)


@pytest.mark.peers
def test_expats_text_callback():
    c, seen = installed("expat", "expat.h").c, []
    parser, document = c.XML_ParserCreate(None), b'<a k="v">one<b/>two</a>'
    c.XML_SetCharacterDataHandler(parser, lambda _, text, length: seen.append(text[:length]))
    c.XML_SetStartElementHandler(parser, lambda _, name, pairs: seen.append((name, pairs[0])))
    assert c.XML_Parse(parser, document, len(document), c.XML_TRUE) == c.XML_STATUS_OK
    assert seen == [(b"a", b"k"), b"one", (b"b", None), b"two"]
    c.XML_ParserFree(parser)


@pytest.mark.peers
def test_fftw_on_a_complex_array():
    c = installed("fftw3", "fftw3.h").c
    signal = np.exp(1j * np.arange(64) ** 2)
    spectrum = np.empty_like(signal)
    plan = c.fftw_plan_dft_1d(len(signal), signal, spectrum, c.FFTW_FORWARD, c.FFTW_ESTIMATE)
    c.fftw_execute(plan)
    c.fftw_destroy_plan(plan)
    np.testing.assert_allclose(spectrum, np.fft.fft(signal), atol=1e-9)
    with pytest.raises(TypeError, match="complex64"):
        c.fftw_plan_dft_1d(1, signal.astype("complex64"), spectrum, c.FFTW_FORWARD, c.FFTW_ESTIMATE)


@pytest.mark.peers
def test_a_model_through_onnx_runtimes_table_of_functions():
    prefix = os.environ.get("PYRTMOD_TEST_ONNXRUNTIME") or unavailable("needs ONNX Runtime")
    model = need("onnx") / "backend/test/data/simple/test_single_relu_model/model.onnx"
    (header,) = Path(prefix).rglob("onnxruntime_c_api.h")
    # In a process of its own, since it needs a newer libstdc++ than NumPy has loaded here.
    code = """
        import array, pytest
        module = pyrtmod.load_module(f"{prefix}/lib/libonnxruntime.so", header=header)
        c = module.c
        api = c.OrtGetApiBase()[0].GetApi(c.ORT_API_VERSION)[0]

        def made(type, function, *arguments):
            out = module.type(f"{type} *")()
            status = function(*arguments, out)
            assert status is None, api.GetErrorMessage(status)
            return out

        env = made("OrtEnv", api.CreateEnv, c.ORT_LOGGING_LEVEL_FATAL, "test")
        options = made("OrtSessionOptions", api.CreateSessionOptions)
        session = made("OrtSession", api.CreateSession, env, model, options)
        cpu = made("OrtMemoryInfo", api.CreateCpuMemoryInfo, c.OrtArenaAllocator, c.OrtMemTypeDefault)
        x, shape = array.array("f", [-1, 2]), array.array("q", [1, 2])
        element = c.ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
        described = cpu, x, len(x) * x.itemsize, shape, len(shape), element
        value = made("OrtValue", api.CreateTensorWithDataAsOrtValue, *described)
        result = made("OrtValue", api.Run, session, None, ["x"], value, 1, ["y"], 1)
        print(made("float", api.GetTensorMutableData, result)[:2])
        with pytest.raises(TypeError, match="OrtSession"):
            api.ReleaseSession(env)
        api.ReleaseSession(session)
        api.ReleaseEnv(env)
    """
    assert child(code, prefix=prefix, header=header, model=model) == "[0.0, 2.0]"
