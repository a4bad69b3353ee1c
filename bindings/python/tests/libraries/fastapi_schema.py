import json

from fastapi import APIRouter, FastAPI

app, router = FastAPI(title="Shop"), APIRouter()


@router.get("/items/{number}")
def item(number: int):
    return number


app.include_router(router, prefix="/v1")
with open("openapi.json", "w") as file:
    json.dump(app.openapi(), file)
