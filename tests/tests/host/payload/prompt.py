"""Prints a prompt with a photo, a signature, a lock file and a URL presigned by the key in the argument."""

import base64
import json
import random
import sys

seeded = random.Random(22)


def encoded(length: int, lead: bytes = b"") -> str:
    return base64.b64encode(lead + seeded.randbytes(length)).decode()


url = (
    "https://b.s3.example/k?X-Amz-Algorithm=AWS4-HMAC-SHA256"
    f"&X-Amz-Credential={sys.argv[1]}%2F20260101%2Fus-east-1%2Fs3%2Faws4_request"
    f"&X-Amz-Signature={seeded.randbytes(32).hex()}"
)
lock = [{"integrity": "sha512-" + encoded(64), "commit": seeded.randbytes(20).hex()} for _ in range(200)]
photo = encoded(1_500_000, b"\xff\xd8\xff\xe0")
print(json.dumps({"photo": photo, "signature": encoded(900), "text": json.dumps(lock) + url}))
