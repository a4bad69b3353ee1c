import os

import boto3

session = boto3.Session("a", "b", region_name="us-east-1")
bucket = session.resource("s3", endpoint_url=os.environ["SITE"] + "/s3").Bucket("bucket")
for summary in bucket.objects.limit(2):
    print(summary.key, list(summary.get()["Body"].iter_lines()))
