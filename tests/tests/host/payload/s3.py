"""Uploads each argument with boto3, compressed, and prints the status."""

import gzip
import sys

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError


def upload(text: str) -> int:
    try:
        reply = s3.put_object(
            Bucket="logs",
            Key="today",
            Body=gzip.compress(text.encode()),
            ContentEncoding="gzip",
        )
    except ClientError as refusal:
        reply = refusal.response
    return reply["ResponseMetadata"]["HTTPStatusCode"]


s3 = boto3.client(
    "s3",
    endpoint_url="https://s3.example",
    region_name="us-east-1",
    aws_access_key_id="id",
    aws_secret_access_key="key",
    config=Config(s3={"addressing_style": "path"}),
)
for argument in sys.argv[1:]:
    print(upload(argument))
