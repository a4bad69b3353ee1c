"""A 9P2000.L client with no manners, which sends whatever it is told to."""

import contextlib
import itertools
import os
import socket
import stat
import struct

from servers import PATIENCE

LERROR, LOPEN, LCREATE, GETATTR, READDIR, MKDIR = 7, 12, 14, 24, 40, 72
VERSION, ATTACH, FLUSH, WALK, READ, WRITE, CLUNK = 100, 104, 108, 110, 116, 118, 120
ROOT_FID, NO_FID, MSIZE = 0, 2**32 - 1, 1 << 17


def u32(*numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def string(text):
    return struct.pack("<H", len(text.encode())) + text.encode()


def frame(kind, fields, tag=1):
    return struct.pack("<IBH", 7 + len(fields), kind, tag) + fields


def reading(fid, offset=0):
    return struct.pack("<IQI", fid, offset, NO_FID)


def address(location):
    host, port = location.removeprefix("tcp://").split(":")
    return host, int(port)


class Connection:
    def __init__(self, server):
        self.socket = socket.create_connection(address(server.location), timeout=PATIENCE)
        self.send, self.fids = self.socket.sendall, itertools.count(1)

    def take(self, count):
        data = b""
        while len(data) < count:
            if not (more := self.socket.recv(count - len(data))):
                raise ConnectionResetError
            data += more
        return data

    def receive(self):
        size, kind, tag = struct.unpack("<IBH", self.take(7))
        return kind, tag, self.take(size - 7)

    def await_hang_up(self):
        with contextlib.suppress(ConnectionResetError):
            while self.socket.recv(1 << 20):
                pass

    def call(self, kind, fields):
        self.send(frame(kind, fields))
        answer, _, fields = self.receive()
        if answer == LERROR:
            raise OSError(number := struct.unpack("<I", fields)[0], os.strerror(number))
        assert answer == kind + 1
        return fields

    def greet(self):
        self.call(VERSION, u32(MSIZE) + string("9P2000.L"))
        return self

    def attach(self, aname=""):
        self.call(ATTACH, u32(ROOT_FID, NO_FID) + string("") + string(aname) + u32(0))
        return self

    def walk(self, path):
        names, fid = [name for name in path.split("/") if name], next(self.fids)
        count = struct.pack("<H", len(names))
        if self.call(WALK, u32(ROOT_FID, fid) + count + b"".join(map(string, names)))[:2] != count:
            raise FileNotFoundError(path)
        return fid

    def open(self, path, flags=os.O_RDONLY):
        self.call(LOPEN, u32(fid := self.walk(path), flags))
        return fid

    def create(self, path, body=b""):
        folder, name = path.rsplit("/", 1)
        self.call(LCREATE, u32(fid := self.walk(folder)) + string(name) + u32(os.O_RDWR, 0, 0))
        if body:
            self.write(fid, body)
        return fid

    def mkdir(self, path):
        folder, name = path.rsplit("/", 1)
        self.call(MKDIR, u32(self.walk(folder)) + string(name) + u32(0, 0))

    def write(self, fid, data, offset=0):
        self.call(WRITE, struct.pack("<IQI", fid, offset, len(data)) + data)

    def read(self, fid, offset=0):
        return self.call(READ, reading(fid, offset))[4:]

    def is_folder(self, path):
        attributes = self.call(GETATTR, struct.pack("<IQ", self.walk(path), 1))
        return stat.S_ISDIR(struct.unpack_from("<I", attributes, 21)[0])

    def list(self, path):
        entries, names = self.call(READDIR, reading(self.open(path)))[4:], []
        while entries:
            end = 24 + struct.unpack_from("<H", entries, 22)[0]
            names.append(entries[24:end].decode())
            entries = entries[end:]
        return names


def attach(server, aname=""):
    return Connection(server).greet().attach(aname)
