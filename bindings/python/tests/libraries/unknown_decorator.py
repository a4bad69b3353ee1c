import time

import acme


@acme.batched
def move(source, target):
    acme.note(source)
    time.sleep(0.001)
    acme.note(target)
    return "moved"


print(move("a", "b"), move("b", "c"))
