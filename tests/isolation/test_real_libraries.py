"""Real libraries in a worker and through generated bindings, where nothing of their headers may be missing."""

import ctypes
import hashlib
import importlib
import sys

import numpy as np
import pytest

import pyrtmod
from pyrtmod.cli.main import main

pytestmark = [pytest.mark.glibc, pytest.mark.toolchain, pytest.mark.peers]


@pytest.fixture(params=["isolated", "bindings"])
def load(request, tmp_path, monkeypatch):
    def names_of(library, *headers):
        if request.param == "isolated":
            return pyrtmod.load_module(library, header=list(headers), isolated=True).c
        assert main(["bind", library, *headers, "-o", str(tmp_path / "real_c.py")]) == 0
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PKG_CONFIG_LIBDIR", "")  # as where only the library is installed
        importlib.import_module("real_c")
        return sys.modules.pop("real_c")

    return names_of


def test_hdf5(load, tmp_path):
    h5 = load("hdf5", "hdf5.h")
    written, read = np.arange(24, dtype="i4").reshape(4, 6), np.zeros((4, 6))
    file = h5.H5Fcreate(tmp_path / "a.h5", h5.H5F_ACC_TRUNC, h5.H5P_DEFAULT, h5.H5P_DEFAULT)
    space = h5.H5Screate_simple(2, [4, 6], None)
    dataset = h5.H5Dcreate(file, "/dset", h5.H5T_STD_I32BE, space, h5.H5P_DEFAULT, h5.H5P_DEFAULT, h5.H5P_DEFAULT)
    assert h5.H5Dwrite(dataset, h5.H5T_NATIVE_INT, h5.H5S_ALL, h5.H5S_ALL, h5.H5P_DEFAULT, written) == 0
    assert h5.H5Dread(dataset, h5.H5T_NATIVE_DOUBLE, h5.H5S_ALL, h5.H5S_ALL, h5.H5P_DEFAULT, read) == 0
    assert h5.H5Dclose(dataset) == h5.H5Sclose(space) == h5.H5Fclose(file) == 0 and (read == written).all()


def test_ffmpeg(load):
    av = load("avcodec", "libavcodec/avcodec.h")
    codec = av.avcodec_find_encoder(av.AV_CODEC_ID_RAWVIDEO)
    encoder, frame, packet = av.avcodec_alloc_context3(codec), av.av_frame_alloc(), av.av_packet_alloc()
    frame.width = encoder.width = 4
    frame.height = encoder.height = 1
    frame.format = encoder.pix_fmt = av.AV_PIX_FMT_GRAY8
    encoder.time_base = av.av_make_q(1, 25)
    assert av.avcodec_open2(encoder, codec, None) == av.av_frame_get_buffer(frame, 0) == 0
    frame.data[0][:4] = [1, 2, 3, 4]
    error = av.avcodec_receive_packet(encoder, packet)
    assert error == av.AVERROR(11) and b"unavailable" in av.av_err2str(error)
    assert av.avcodec_send_frame(encoder, frame) == av.avcodec_receive_packet(encoder, packet) == 0
    assert (packet.data[: packet.size], codec.name) == ([1, 2, 3, 4], b"rawvideo")
    assert av.av_q2d(av.av_inv_q(encoder.time_base)) == 25
    av.av_frame_free(frame)
    assert not frame


def test_openssl(load):
    c, message = load("ssl", "openssl/bio.h", "openssl/evp.h"), b"one\0two" * 9
    digester = c.BIO_new(c.BIO_f_md())
    assert c.BIO_set_md(digester, c.EVP_sha256()) == 1
    chain = c.BIO_push(digester, c.BIO_new(c.BIO_s_mem()))
    assert c.BIO_write(chain, message, len(message)) == c.BIO_pending(chain) == len(message)
    digest = ctypes.create_string_buffer(c.EVP_MAX_MD_SIZE)
    size = c.BIO_gets(digester, digest, c.EVP_MAX_MD_SIZE)
    assert digest[:size] == hashlib.sha256(message).digest()
    c.BIO_free_all(chain)
