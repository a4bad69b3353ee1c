# databases: sqlite postgres
import os

from sqlalchemy import create_engine, func, select
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    Session,
    mapped_column,
    scoped_session,
    sessionmaker,
)


class Base(DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "account"
    id: Mapped[int] = mapped_column(primary_key=True)
    balance: Mapped[int]


url = os.environ.get("DSN", "sqlite:///bank.db").replace("postgresql:", "postgresql+psycopg:")
engine = create_engine(url)
session = scoped_session(sessionmaker(engine))
Base.metadata.create_all(engine)
with session.begin():
    session.merge(Account(id=1, balance=100))

with session.begin():
    session.get(Account, 1).balance = 70
    session.merge(Account(id=2, balance=30))
print(session.scalar(select(func.sum(Account.balance))), session.query(Account).count())
session.remove()

with Session(engine) as other:
    accounts = other.scalars(select(Account).order_by(Account.id)).all()
with engine.begin() as connection:
    connection.execute(Account.__table__.delete().where(Account.id == accounts[1].id))
print([account.balance for account in accounts])

for balance in (71, 72):
    accounts[0].balance = balance
    with Session(engine) as other, other.begin():
        other.add(accounts[0])
