"""Writes one S3 object. It needs no temporary name: S3 shows an object whole or not at all."""

import base64
import hashlib
import io
import tempfile
from concurrent.futures import Future, wait
from typing import IO, TYPE_CHECKING, Any

from botocore.exceptions import ClientError  # type: ignore[import-untyped]

from .errors import DamagedError, TakenError
from .folder import BLOCK, NANOSECONDS, UNKNOWN, Draft, Sink
from .hashing import MARK_BYTES

if TYPE_CHECKING:
    from .s3 import S3Folder

MAX_PARTS = 10_000
SMALLEST_PART = 8 * BLOCK
PARTS_AT_ONCE = 4


def part_size(size: int) -> int:
    """Parts end on marks, where a later attempt can check that the source is the same."""
    return max(SMALLEST_PART, -(-size // (MAX_PARTS * MARK_BYTES)) * MARK_BYTES)


def code_of(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


def held_parts(folder: S3Folder, path: str, upload: str, size: int) -> list[str]:
    """The ETags of an upload's first whole parts, up to any gap."""
    tags: list[str] = []
    try:
        pages = folder.client.get_paginator("list_parts")
        for page in pages.paginate(**folder.place(path), UploadId=upload):
            for part in page.get("Parts", ()):
                if part["PartNumber"] == len(tags) + 1 and part["Size"] == size:
                    tags.append(part["ETag"])
    except ClientError as error:
        if code_of(error) not in ("NoSuchUpload", "404", "AccessDenied"):
            raise
    return tags


class Upload(Sink):
    def __init__(self, folder: S3Folder, draft: Draft, offset: int) -> None:
        self._folder, self._draft, self._size = folder, draft, offset
        self._place = folder.place(draft.path)
        self._part_size = part_size(draft.source.size)
        self._small = UNKNOWN != draft.source.size <= BLOCK
        self._filling: IO[bytes] | None = None
        self._sending: list[Future[str]] = []
        self._tags: list[str] = []
        self._id = ""
        if offset:
            *_, self._id = (
                id for path, _, id in draft.journal.read("upload") if path == draft.path
            )
            self._tags = held_parts(folder, draft.path, self._id, self._part_size)
            del self._tags[offset // self._part_size :]
            if len(self._tags) * self._part_size != offset:
                raise DamagedError("its unfinished upload is gone")

    def write(self, data: bytes) -> None:
        with self._folder.trying("write", self._draft.path):
            rest = memoryview(data)
            while rest:
                if self._filling and self._filling.tell() == self._part_size:
                    self._send()
                self._filling = self._filling or self._new_part()
                written = self._filling.write(rest[: self._part_size - self._filling.tell()])
                self._size += written
                rest = rest[written:]

    def _new_part(self) -> IO[bytes]:
        if self._small:
            return io.BytesIO()
        # A part can be 500 MB. A small one is gone before it leaves the system's cache.
        self._draft.journal.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        part = tempfile.TemporaryFile(dir=self._draft.journal.folder)  # noqa: SIM115
        self._folder.room.acquire()
        return part

    def _release(self, part: IO[bytes]) -> None:
        part.close()
        if not self._small:
            self._folder.room.release()

    def _send(self) -> None:
        if not self._id:
            self._folder.drop(self._draft)
            started = self._folder.client.create_multipart_upload(**self._place, **self._metadata())
            self._id = started["UploadId"]
            note = (self._draft.path, self._draft.source.version, self._id)
            self._draft.journal.write("upload", [note], durable=True)
        while self._sending and self._sending[0].done():
            self._tags.append(self._sending.pop(0).result())
        if part := self._filling:
            number = len(self._tags) + len(self._sending) + 1
            self._sending.append(self._folder.senders.submit(self._send_part, part, number))
            self._filling = None

    def _send_part(self, part: IO[bytes], number: int) -> str:
        try:
            return self._put("upload_part", part, UploadId=self._id, PartNumber=number)
        finally:
            self._release(part)

    def _put(self, operation: str, body: IO[bytes], **more: Any) -> str:
        body.seek(0)
        md5 = hashlib.md5(usedforsecurity=False)
        while block := body.read(BLOCK // 8):
            md5.update(block)
        body.seek(0)
        answer = getattr(self._folder.client, operation)(
            **self._place, **more, Body=body, ContentMD5=base64.b64encode(md5.digest()).decode()
        )
        # A store that ignores Content-MD5 is caught here. Encryption may hide the MD5.
        if answer["ETag"].strip('"') != md5.hexdigest() and "ServerSideEncryption" not in answer:
            if operation == "put_object":
                self._folder.client.delete_object(**self._place)
            raise DamagedError("the server's checksum differs from that of what was sent")
        return str(answer["ETag"])

    def _metadata(self) -> dict[str, Any]:
        if (mtime := self._draft.source.kept_mtime_ns) is None or mtime < 0:
            return {}
        return {"Metadata": {"mtime": f"{mtime // NANOSECONDS}.{mtime % NANOSECONDS:09}"}}

    def finish(self) -> int:
        if self._id:
            with self._folder.trying("write", self._draft.path):
                self._send()
                while self._sending:
                    self._tags.append(self._sending.pop(0).result())
        return self._size

    def publish(self, *, replace: bool) -> None:
        with self._folder.trying("write", self._draft.path):
            try:
                self._complete({} if replace else {"IfNoneMatch": "*"})
            except ClientError as error:
                if code_of(error) == "PreconditionFailed":
                    raise TakenError from None
                if code_of(error) != "NotImplemented" or replace:
                    raise
                if self._folder.stat(self._draft.path):
                    raise TakenError from None
                self._complete({})
        self.close()

    def _complete(self, condition: dict[str, str]) -> None:
        if not self._id:
            self._put("put_object", self._filling or io.BytesIO(), **self._metadata(), **condition)
            return
        parts = [{"PartNumber": n, "ETag": tag} for n, tag in enumerate(self._tags, 1)]
        self._folder.client.complete_multipart_upload(
            **self._place, UploadId=self._id, MultipartUpload={"Parts": parts}, **condition
        )
        size = self._folder.client.head_object(**self._place)["ContentLength"]
        if size != self._size:
            self._folder.client.delete_object(**self._place)
            raise DamagedError(f"it has {size:,} bytes there, but {self._size:,} were sent")

    def close(self) -> None:
        # A part that landed after its upload was aborted would be billed for ever.
        wait(self._sending)
        if part := self._filling:
            self._filling = None
            self._release(part)
