"""An aiohttp server with a bounded cache, and clients that call it together."""

import asyncio
import functools
import hashlib

from aiohttp import ClientSession, web


@functools.lru_cache(32)
def digest(name):
    return hashlib.pbkdf2_hmac("sha256", name.encode(), b"salt", 2000).hex()


async def handle(request):
    return web.json_response({"digest": await asyncio.to_thread(digest, request.match_info["name"])})


async def client(session, url, number):
    for page in range(50):
        async with session.get(f"{url}/{number}-{page}") as response:
            await response.json()


async def main():
    app = web.Application()
    app.add_routes([web.get("/{name}", handle)])
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with ClientSession() as session:
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        await asyncio.gather(*(client(session, url, number) for number in range(20)))
    await runner.cleanup()


asyncio.run(main())
