# refused: makes a temporary table
import sqlite3

shop = sqlite3.connect("shop.db")
shop.execute("create temp table scratch (n)")  # Here.
