"""Asks STS who it is, through boto3."""

import sys

import boto3

print(boto3.client("sts", endpoint_url=sys.argv[1]).get_caller_identity()["Account"])
