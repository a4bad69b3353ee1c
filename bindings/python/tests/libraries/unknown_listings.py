import sqlite3

import acme

users = acme.Users()
for user in users:
    with open("names.txt", "a") as names:
        print(user["name"], file=names)
users["ana"] = "hello"
print(users["bo"][:20], "cy" in users, len(list(users)), sorted(users.names))

stock = acme.Query("stock")
with sqlite3.connect("shop.db") as shop:
    shop.execute("DELETE FROM stock WHERE count > 1")
print(stock.rows())
