"""A proxy in front of the sandbox's API server that delays watches and makes writes fail."""

import asyncio
import random
import ssl
import time
from collections import Counter
from contextlib import suppress

import aiohttp
from aiohttp import web

from kuota.sandbox.processes import free_port


class Proxy:
    def __init__(self, box, watch_delay=0, faults=0, everything=False):
        """With `everything`, reads fail too, and requests are delayed."""
        self._everything = everything
        self._box, self._watch_delay, self._faults = box, watch_delay, faults
        self._rng = random.Random(1)
        self.port = free_port()
        self.injected = Counter()
        self.after_write = lambda request: None
        self.fails = lambda request: False
        self.forbids = lambda request: False
        self.delay_of = lambda request, body: 0  # seconds

    async def start(self):
        folder = self._box.processes.folder
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=self._box.plane.authority), limit=0)
        self._http = aiohttp.ClientSession(self._box.plane.url, connector=connector)
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=tls).start()

    async def stop(self):
        await self._runner.cleanup()
        await self._http.close()

    async def _handle(self, request):
        try:
            return await self._relay(request)
        except aiohttp.ClientError:  # The API server is down.
            return web.Response(status=502)

    async def _relay(self, request):
        if self.forbids(request):
            return web.json_response({"message": "forbidden by the test"}, status=403)
        writing = request.method != "GET"
        fault = (
            self._rng.choice(["429", "500", "dropped"])
            if (writing or self._everything) and self._rng.random() < self._faults
            else None
        )
        if self.fails(request):
            fault = "500"
        if self._everything and self._rng.random() < self._faults:
            self.injected["delayed"] += 1
            await asyncio.sleep(self._rng.uniform(0.05, 0.4))
        if fault:
            self.injected[fault] += 1
        if fault in ("429", "500"):
            return web.Response(status=int(fault), headers={"Retry-After": "0"})
        await asyncio.sleep(self.delay_of(request, await request.read()))
        headers = {k: v for k, v in request.headers.items() if k in ("Authorization", "Accept", "Content-Type")}
        async with self._http.request(
            request.method, request.path_qs, data=await request.read(), headers=headers
        ) as reply:
            if "watch" in request.query:
                return await self._stream(request, reply)
            body = await reply.read()
        if writing and reply.status < 300:
            self.after_write(request)
        if fault and request.transport:
            request.transport.abort()
        return web.Response(status=reply.status, body=body)

    async def _stream(self, request, reply):
        response = web.StreamResponse(status=reply.status)
        chunks = asyncio.Queue()

        async def read():
            with suppress(aiohttp.ClientError):
                async for chunk in reply.content.iter_any():
                    chunks.put_nowait((time.monotonic() + self._watch_delay, chunk))
            chunks.put_nowait((0, None))

        reader = asyncio.create_task(read())
        try:
            await response.prepare(request)
            while True:
                due, chunk = await chunks.get()
                if chunk is None:
                    return response
                await asyncio.sleep(due - time.monotonic())
                await response.write(chunk)
        except ConnectionError:
            return response
        finally:
            reader.cancel()
