import os
import shutil
from pathlib import Path

os.mkdir("new")
Path("new/deeper").mkdir()
shutil.copytree("docs", "new/copy")
os.rename("feed.xml", "new/feed.xml")
print(Path("sales.csv").rename("new/sales.csv"), shutil.move("logs", "new"))
os.remove("orders.json")
shutil.rmtree("docs")
