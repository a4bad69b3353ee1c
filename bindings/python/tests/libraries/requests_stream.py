import os
import shutil

import requests

session = requests.Session()
session.post(os.environ["SITE"] + "/login")
response = session.get(os.environ["SITE"] + "/data.csv", stream=True)
with open("data.csv", "wb") as file:
    shutil.copyfileobj(response.raw, file)
print(session.cookies.get_dict())
