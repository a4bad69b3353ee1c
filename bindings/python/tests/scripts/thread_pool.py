import os
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen


def size(name):
    with urlopen(f"{os.environ['SITE']}/pages/{name}") as response:
        return len(response.read())


with ThreadPoolExecutor(1) as pool:
    sizes = list(pool.map(size, ["a", "a", "a"]))
with open("sizes.txt", "w") as f:
    print(*sizes, file=f)
