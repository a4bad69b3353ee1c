import asyncio
import os

import httpx

site = os.environ["SITE"]
shared = httpx.Client(base_url=site, headers={"X-Api-Key": "k"})
shared.post("/login", json={"user": "ana"})
print(shared.send(shared.build_request("GET", "/pages/a")).text[:20], len(shared.cookies))


def report():
    with httpx.Client(base_url=site) as client:
        client.headers["Accept"] = "text/html"
        for name in "bc":
            print(client.get(f"/pages/{name}").status_code)
        try:
            client.get("/error").raise_for_status()
        except httpx.HTTPStatusError as error:
            print(error.response.status_code, error.request.url.path)


async def later():
    async with httpx.AsyncClient(base_url=site) as client:
        for name in "de":
            print((await client.get(f"/pages/{name}")).status_code)


report()
asyncio.run(later())
