# in doubt: botocore.client.DynamoDB.get_item
import os

import boto3

KEYS = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
dynamodb = boto3.client("dynamodb", endpoint_url=os.environ["SITE"] + "/dynamodb", **KEYS)
try:
    dynamodb.get_item(TableName="absent", Key={"id": {"S": "1"}})
except dynamodb.exceptions.ResourceNotFoundException as error:
    print("no table:", error.response["Error"]["Message"])
except Exception:
    print("something else")

s3 = boto3.client("s3", endpoint_url=os.environ["SITE"] + "/s3", **KEYS)
for page in s3.get_paginator("list_objects_v2").paginate(Bucket="bucket"):
    print([it["Key"] for it in page["Contents"]])
print(s3.get_object(Bucket="bucket", Key="a")["Body"].read())
