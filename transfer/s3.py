"""A prefix in an S3 bucket, or in a compatible store."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from decimal import Decimal
from typing import Any

import boto3  # type: ignore[import-untyped]
from botocore import UNSIGNED  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError  # type: ignore[import-untyped]

from ..schema.definitions import Endpoint
from .copying import SMALL_BYTES
from .errors import DamagedError, FileError, FullError, TransferError, changed
from .folder import BLOCK, NANOSECONDS, Blocks, Draft, Entry, Folder, Sink
from .journal import Journal
from .s3_upload import PARTS_AT_ONCE, Upload, code_of, held_parts, part_size
from .tls import client_context
from .web import explain_http_error

DEFAULT_REGION = "us-east-1"
FULL_CODES = ("XMinioStorageFull", "QuotaExceeded", "XMinioAdminBucketQuotaExceeded", "507")
PASSING_CODES = ("RequestTimeout", "SlowDown", "IncompleteBody", "408", "409", "429")
DAMAGED_CODES = ("BadDigest", "InvalidPart", "NoSuchUpload")
LOGIN_CODES = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "403")


class S3Folder(Folder):
    has_folders = drafts_are_files = False
    pins_version = True

    def __init__(self, endpoint: Endpoint, secrets: Callable[[str], bytes], stall: float) -> None:
        super().__init__(endpoint, secrets, stall)
        self.client = _connect(endpoint, self._secret(endpoint.secret), stall)
        self._prefix = f"{self.location.folder}/".lstrip("/")
        # Shared by all files, so that the space for parts does not grow with their number.
        self.room = threading.Semaphore(PARTS_AT_ONCE)
        self.senders = ThreadPoolExecutor(PARTS_AT_ONCE, "s3")

    def place(self, path: str) -> dict[str, str]:
        return {"Bucket": self.location.host, "Key": self._prefix + path}

    def stat(self, path: str) -> Entry | None:
        with self.trying("look at", path):
            try:
                head = self.client.head_object(**self.place(path))
            except ClientError as error:
                if code_of(error) not in ("404", "NoSuchKey"):
                    raise
                return None
        return _entry(head["ContentLength"], head)

    def inspect(self, path: str) -> Entry | None:
        if entry := self.stat(path):
            return entry
        with self.trying("list", path):
            page = self.client.list_objects_v2(
                Bucket=self.location.host, Prefix=f"{self._prefix}{path}/", MaxKeys=1
            )
        return Entry("folder") if page.get("Contents") else None

    def entries(self, folder: str) -> dict[str, Entry]:
        prefix = self._prefix + (folder and f"{folder}/")
        found = {}
        with self.trying("list", folder):
            pages = self.client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self.location.host, Prefix=prefix, Delimiter="/"):
                for each in page.get("Contents", ()):
                    if name := each["Key"].removeprefix(prefix):  # else a console's folder mark
                        found[name] = _entry(each["Size"], each)
                for each in page.get("CommonPrefixes", ()):
                    name = each["Prefix"].removeprefix(prefix)[:-1]
                    # A key that is also a prefix fits no file system. The slash gets it reported.
                    found[f"{name}/" if name in found else name] = Entry("folder")
        return found

    def read(self, path: str, entry: Entry, offset: int = 0) -> Blocks:
        wanted = self.place(path) | ({"Range": f"bytes={offset}-"} if offset else {})
        with self.trying("read", path):
            try:
                answer = self.client.get_object(**wanted, IfMatch=f'"{entry.identity}"')
            except ClientError as error:
                if code_of(error) in ("PreconditionFailed", "NoSuchKey"):
                    raise changed(path) from None
                raise
            with closing(answer["Body"]) as body:
                if answer["ETag"].strip('"') != entry.identity:
                    raise changed(path)
                with suppress(KeyError, ArithmeticError, ValueError):
                    if 0 <= (seconds := Decimal(answer["Metadata"]["mtime"])) < 2**33:
                        entry.original_mtime_ns = int(seconds * NANOSECONDS)
                yield from body.iter_chunks(BLOCK // 4)

    def make_folder(self, folder: str) -> None:
        """A prefix needs no making."""

    def held(self, draft: Draft) -> int:
        for path, version, upload in reversed(list(draft.journal.read("upload"))):
            if (path, version) == (draft.path, draft.source.version):
                with self.trying("resume", path):
                    size = part_size(draft.source.size)
                    return len(held_parts(self, path, upload, size)) * size
        return 0

    def create(self, draft: Draft, offset: int) -> Sink:
        with self.trying("write", draft.path):
            return Upload(self, draft, offset)

    def remove(self, path: str) -> None:
        with self.trying("delete", path):
            self.client.delete_object(**self.place(path))

    def drop(self, draft: Draft) -> None:
        self.drop_all(draft.journal, draft.path)

    def drop_all(self, journal: Journal, only: str | None = None) -> None:
        for path, _, upload in journal.read("upload"):
            if only in (None, path):
                with self.trying("abort the upload of", path):
                    try:
                        self.client.abort_multipart_upload(**self.place(path), UploadId=upload)
                    except ClientError as error:
                        if code_of(error) not in ("NoSuchUpload", "404"):
                            raise

    def close(self) -> None:
        self.senders.shutdown(wait=False)
        self.client.close()

    def _explain(self, error: Exception) -> TransferError:
        if isinstance(error, UnicodeError | ParamValidationError):
            return FileError("S3 does not allow this name")
        if not isinstance(error, ClientError):
            cause = error.__context__ if isinstance(error, BotoCoreError) else None
            return explain_http_error(cause or error)
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
        codes = {code_of(error), str(status)}
        said = f"the server said: {code_of(error)} {error.response['Error'].get('Message') or ''}"
        if codes.intersection(FULL_CODES):
            return FullError()
        if codes.intersection(DAMAGED_CODES):
            return DamagedError(said)
        if codes.intersection(LOGIN_CODES):
            return TransferError(f"{said}; check the `secret` and its rights", permanent=True)
        return TransferError(said, permanent=status < 500 and codes.isdisjoint(PASSING_CODES))


def _connect(endpoint: Endpoint, secret: str, stall: float) -> Any:
    """The machine's own AWS credentials are never used: with no secret, nothing is signed."""
    key_id, key, token = [*secret.strip().split(":", 2), "", ""][:3]
    if secret and not (key_id and key and secret.strip().isprintable()):
        raise TransferError(
            f"secret {endpoint.secret} must be written ACCESS_KEY_ID:SECRET_ACCESS_KEY",
            permanent=True,
        )
    if endpoint.ca_file:
        client_context(endpoint.ca_file)  # for its clear error
    config = Config(
        signature_version="s3v4" if secret else UNSIGNED,
        connect_timeout=stall,
        read_timeout=stall,
        retries={"mode": "standard", "total_max_attempts": 2},
        max_pool_connections=16,
        tcp_keepalive=True,
        defaults_mode="legacy",
        ignore_configured_endpoint_urls=True,
        # Content-MD5 protects each body, and unlike the newer checksums every store knows it.
        request_checksum_calculation="when_required",
        s3={
            "payload_signing_enabled": False,
            "addressing_style": "path" if endpoint.server else "auto",
        },
    )
    client = boto3.Session().client(
        "s3",
        endpoint_url=endpoint.server,
        region_name=endpoint.region or DEFAULT_REGION,
        aws_access_key_id=key_id or "none",
        aws_secret_access_key=key or "none",
        aws_session_token=token or None,
        verify=endpoint.ca_file,
        config=config,
    )
    client.meta.events.register("before-send.s3.PutObject", _send_small_at_once)
    return client


def _send_small_at_once(request: Any, **_: object) -> None:
    """botocore asks leave to send each body, which costs a small file a second round trip."""
    if int(request.headers.get("Content-Length", BLOCK)) <= SMALL_BYTES:
        request.headers.pop("Expect", None)


def _entry(size: int, facts: dict[str, Any]) -> Entry:
    # In whole seconds, since a listing has fractions that HEAD lacks.
    mtime = int(facts["LastModified"].timestamp()) * NANOSECONDS
    return Entry("file", size, mtime, facts["ETag"].strip('"'))
