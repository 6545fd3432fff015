"""Another tool's mutating webhook, as Kyverno would run one."""

import base64
import json
import ssl
from contextlib import contextmanager

from aiohttp import web

from kuota.api.documents import clone, json_patch
from kuota.kube import certificates
from kuota.kube.credentials import load_key_pair
from kuota.sandbox.processes import free_port


@contextmanager
def other_webhook(space, name, plurals, change):
    """`change` edits each new object of those kinds in place. What it returns is a reason to refuse the object."""

    async def mutate(http):
        review = await http.json()
        request = review.pop("request")
        refusal = change(changed := clone(request["object"]))
        patch = base64.b64encode(json.dumps(json_patch(request["object"], changed)).encode()).decode()
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
        if refusal:
            response = {"uid": request["uid"], "allowed": False, "status": {"message": refusal}}
        return web.json_response(review | {"response": response})

    async def serve():
        app = web.Application()
        app.router.add_post("/", mutate)
        await (runner := web.AppRunner(app)).setup()
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
        return runner

    files, tls, port = certificates.issue(["127.0.0.1"]), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), free_port()
    load_key_pair(tls, files["tls.crt"], files["tls.key"])
    hook = {
        "name": "policy.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": base64.b64encode(files["ca.crt"]).decode()},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": plurals, "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}},
    }
    runner = space.cluster.wait(serve())
    try:
        with space.cluster.with_webhook("MutatingWebhookConfiguration", name, hook):
            yield
    finally:
        space.cluster.wait(runner.cleanup())
