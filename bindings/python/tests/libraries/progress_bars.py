import acme
from rich.console import Console
from rich.progress import Progress
from tqdm import tqdm
from tqdm.contrib.concurrent import thread_map

print(len(thread_map(acme.send, ["/pages/a", "/pages/b"], max_workers=1)))
for user in tqdm(acme.Users()):
    print(user["id"])
with Progress(console=Console(stderr=True)) as progress:
    task = progress.add_task("sending", total=2)
    for name in "cd":
        acme.send(f"/pages/{name}")
        progress.advance(task)
print(progress.tasks[0].completed)
