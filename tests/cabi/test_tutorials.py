"""Libraries' own tutorials, with one Python statement for each of C's, and no compiler within reach."""

import ctypes
import hashlib
import subprocess
from ctypes import byref

import libraries
import numpy as np
import pytest

import pyrtmod
from support import unavailable

pytestmark = [pytest.mark.linux, pytest.mark.glibc, pytest.mark.peers]


@pytest.fixture
def load(monkeypatch):
    def without_compiler(name, header):
        with monkeypatch.context() as context:
            context.setenv("PATH", "")
            try:
                return pyrtmod.load_module(name, header=header)
            except (pyrtmod.NotFoundError, pyrtmod.LoadError) as error:
                unavailable(f"needs the development package of {name}: {error}")

    return without_compiler


def test_an_hdf5_dataset(load, tmp_path):
    h5 = load("hdf5", "hdf5.h").c
    written, read = np.arange(24, dtype="i4").reshape(4, 6), np.zeros((4, 6))

    file = h5.H5Fcreate(tmp_path / "a.h5", h5.H5F_ACC_TRUNC, h5.H5P_DEFAULT, h5.H5P_DEFAULT)
    space = h5.H5Screate_simple(2, [4, 6], None)
    dataset = h5.H5Dcreate(file, "/dset", h5.H5T_STD_I32BE, space, h5.H5P_DEFAULT, h5.H5P_DEFAULT, h5.H5P_DEFAULT)
    assert h5.H5Dwrite(dataset, h5.H5T_NATIVE_INT, h5.H5S_ALL, h5.H5S_ALL, h5.H5P_DEFAULT, written) == 0
    assert h5.H5Dclose(dataset) == h5.H5Sclose(space) == h5.H5Fclose(file) == 0

    file = h5.H5Fopen(tmp_path / "a.h5", h5.H5F_ACC_RDONLY, h5.H5P_DEFAULT)
    dataset = h5.H5Dopen(file, "/dset", h5.H5P_DEFAULT)
    assert h5.H5Dread(dataset, h5.H5T_NATIVE_DOUBLE, h5.H5S_ALL, h5.H5S_ALL, h5.H5P_DEFAULT, read) == 0
    assert h5.H5Dclose(dataset) == h5.H5Fclose(file) == 0
    assert (read == written).all()


def test_a_frame_through_ffmpeg(load):
    av = load("avcodec", "libavcodec/avcodec.h").c

    codec = av.avcodec_find_encoder(av.AV_CODEC_ID_FFV1)
    encoder = av.avcodec_alloc_context3(codec)
    encoder.width = 32
    encoder.height = 16
    encoder.time_base = av.av_make_q(1, 25)
    encoder.framerate = av.av_inv_q(encoder.time_base)
    encoder.pix_fmt = av.AV_PIX_FMT_GRAY8
    assert av.avcodec_open2(encoder, codec, None) == 0
    frame = av.av_frame_alloc()
    frame.format = encoder.pix_fmt
    frame.width = encoder.width
    frame.height = encoder.height
    assert av.av_frame_get_buffer(frame, 0) == 0
    for y in range(frame.height):
        for x in range(frame.width):
            frame.data[0][y * frame.linesize[0] + x] = x + 3 * y
    packet = av.av_packet_alloc()
    error = av.avcodec_receive_packet(encoder, packet)
    assert error == av.AVERROR(av.EAGAIN) and b"unavailable" in av.av_err2str(error)
    assert av.avcodec_send_frame(encoder, frame) == 0
    assert av.avcodec_receive_packet(encoder, packet) == 0

    decoder = av.avcodec_alloc_context3(av.avcodec_find_decoder(av.AV_CODEC_ID_FFV1))
    decoder.width = encoder.width
    decoder.height = encoder.height
    assert av.avcodec_open2(decoder, None, None) == 0
    decoded = av.av_frame_alloc()
    assert av.avcodec_send_packet(decoder, packet) == 0
    assert av.avcodec_receive_frame(decoder, decoded) == 0
    assert decoded.data[0][5 * decoded.linesize[0] + 7] == 22 and av.av_q2d(encoder.framerate) == 25
    av.av_frame_free(byref(frame))
    av.av_frame_free(byref(decoded))
    av.av_packet_free(byref(packet))
    av.avcodec_free_context(byref(encoder))
    av.avcodec_free_context(byref(decoder))
    assert not frame


def test_a_gobject_signal(load):
    gobject = load("gobject-2.0", "glib-object.h")
    g, seen = gobject.c, []

    @gobject.type("void (*)(GObject *, int, gpointer)")
    def on_ping(instance, number, data):
        seen.append((g.G_OBJECT_TYPE_NAME(instance), number, g.GPOINTER_TO_INT(data)))

    instance = g.g_object_new(g.G_TYPE_OBJECT, None)
    signal = g.g_signal_new(
        "ping", g.G_TYPE_OBJECT, g.G_SIGNAL_RUN_LAST, 0, None, None, None, g.G_TYPE_NONE, 1, g.G_TYPE_INT
    )
    handler = g.g_signal_connect(instance, "ping", g.G_CALLBACK(on_ping), g.GINT_TO_POINTER(7))
    g.g_signal_connect(g.G_OBJECT(instance), "ping", on_ping, g.GINT_TO_POINTER(8))
    g.g_signal_emit(instance, signal, 0, 42)
    g.g_signal_handler_disconnect(instance, handler)
    g.g_signal_emit_by_name(instance, "ping", 43)
    assert g.G_IS_OBJECT(instance) and not g.G_IS_OBJECT(None)
    value = g.GValue(g.G_VALUE_INIT)
    g.g_value_init(value, g.G_TYPE_INT)
    assert g.G_VALUE_HOLDS_INT(value) and not g.G_VALUE_HOLDS_STRING(value)
    held = g.G_OBJECT(instance)
    g.g_clear_object(byref(held))
    assert seen == [(b"GObject", 42, 7), (b"GObject", 42, 8), (b"GObject", 43, 8)] and not held


def test_an_openssl_digest_through_a_memory_bio(load):
    ssl = load("ssl", ["openssl/ssl.h", "openssl/evp.h"])
    c, message = ssl.c, b"one\0two" * 9

    memory = c.BIO_new(c.BIO_s_mem())
    digester = c.BIO_new(c.BIO_f_md())
    assert c.BIO_set_md(digester, c.EVP_sha256()) == 1
    chain = c.BIO_push(digester, memory)
    assert c.BIO_write(chain, message, len(message)) == len(message)
    assert c.BIO_flush(chain) == 1
    digest = ctypes.create_string_buffer(c.EVP_MAX_MD_SIZE)
    size = c.BIO_gets(digester, digest, c.EVP_MAX_MD_SIZE)
    data = ssl.type("char *")()
    length = c.BIO_get_mem_data(memory, byref(data))
    assert digest[:size] == hashlib.sha256(message).digest() and ctypes.string_at(data, length) == message
    c.BIO_free_all(chain)


def test_a_libgit2_commit(load, tmp_path):
    git = load("git2", "git2.h")
    c = git.c
    (tmp_path / "hello.txt").write_text("hello\n")

    c.git_libgit2_init()
    repository, index, tree, author = (
        git.type(f"git_{name} *")() for name in ("repository", "index", "tree", "signature")
    )
    tree_id, commit_id = c.git_oid(), c.git_oid()
    options = c.git_repository_init_options(c.GIT_REPOSITORY_INIT_OPTIONS_INIT)
    options.initial_head = "trunk"
    assert c.git_repository_init_ext(byref(repository), tmp_path, options) == 0
    assert c.git_repository_index(byref(index), repository) == 0
    assert c.git_index_add_bypath(index, "hello.txt") == 0
    assert c.git_index_write_tree(tree_id, index) == 0
    assert c.git_tree_lookup(byref(tree), repository, tree_id) == 0
    assert c.git_signature_now(byref(author), "Ada", "ada@example.org") == 0
    assert c.git_commit_create_v(commit_id, repository, "HEAD", author, author, None, "First", tree, 0) == 0
    name = c.git_oid_tostr_s(commit_id).decode()
    c.git_signature_free(author)
    c.git_tree_free(tree)
    c.git_index_free(index)
    c.git_repository_free(repository)
    c.git_libgit2_shutdown()

    log = subprocess.check_output(["git", "-C", tmp_path, "log", "--format=%H %an %s", "trunk"], text=True)
    assert log == f"{name} Ada First\n"


def test_the_share_of_real_headers_that_can_be_used():
    found = [libraries.refusals(library) for library in libraries.MEASURED]
    functions, macros = ([reason for each in found for reason in each[kind].values()] for kind in (0, 1))
    assert len(functions) > 500 and functions.count(None) >= 0.98 * len(functions)
    assert len(macros) > 2000 and macros.count(None) >= 0.9 * len(macros)
