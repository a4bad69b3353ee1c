import http.client
import io
import json
import os
import tarfile
import zipfile
from urllib.request import urlopen

site = os.environ["SITE"]
response = urlopen(site + "/api/users")
print(response.status, response.headers["Set-Cookie"], json.load(response)["next"])
connection = http.client.HTTPConnection(site.removeprefix("http://"))
connection.request("GET", "/pages/a")
print(connection.getresponse().read()[:20])

bundle = zipfile.ZipFile("bundle.zip")
print(bundle.namelist(), io.TextIOWrapper(bundle.open("a.txt")).read())
bundle.extractall("unpacked")
bundle.close()

archive = zipfile.ZipFile("logs.zip", "w", zipfile.ZIP_DEFLATED)
archive.write("logs/app.log")
os.remove("logs/app.log")
archive.writestr("note", "hello")
archive.close()

tar = tarfile.open("docs.tar.gz", "w:gz")
for name in ("docs/readme.txt", "docs/deep"):
    tar.add(name)
tar.close()
tar = tarfile.open("docs.tar.gz")
print([(member.name, member.isfile() and tar.extractfile(member).read()) for member in tar])
