import acme

acme.configure(unit="euros")
batch = acme.Batch()
batch.log_in()
for item in "ab":
    batch.add(item)
batch.flush()
batch.add("c")
batch.flush()
print(acme.send_amount(5))

with acme.Client("sk-secret-secret-secret") as client:
    client.get("/pages/first")
    user = client.user(7)
    print(len(user.page), user.page[:20], user.number)
