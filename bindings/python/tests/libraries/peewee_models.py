import peewee

database = peewee.SqliteDatabase("people.db")


class Person(peewee.Model):
    name = peewee.CharField(primary_key=True)
    age = peewee.IntegerField(default=0)

    class Meta:
        database = database


database.connect()
database.create_tables([Person])
with database.atomic():
    for name in ("ana", "bo"):
        Person.get_or_create(name=name)
for person in Person.select().order_by(Person.name):
    person.age = len(person.name)
    person.save()
print(Person.get(Person.name == "bo").age, Person.select().count())
database.close()
