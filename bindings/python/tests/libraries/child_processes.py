import os
from subprocess import PIPE, Popen

print(Popen(["tr", "a-z", "A-Z"], stdin=PIPE, stdout=PIPE).communicate(b"quiet")[0])

lines = Popen("echo one; echo two; exit 3", shell=True, stdout=PIPE, text=True)
print([line for line in lines.stdout], lines.wait())

first = Popen(["cat", "docs/readme.txt"], stdout=PIPE)
second = Popen(["grep", "again"], stdin=first.stdout, stdout=PIPE)
print(second.communicate()[0], first.wait())

print(os.popen("echo three").read())
try:
    Popen(["no-such-program"])
except FileNotFoundError as error:
    print(error)
