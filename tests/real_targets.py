"""Jobs of the kinds that people attach to. Each prints a line once it is under way."""

SERVER = """
    import json, socket, threading, time, urllib.request, uvicorn
    def render():
        return sum(i * i for i in range(50_000))  # hot
    async def app(scope, receive, send):
        body = json.dumps(render()).encode()
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": body})
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="error")).run([listener])
"""
CLIENT = """
    import http.client, sys, time
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    while True:
        connection.request("GET", "/"), connection.getresponse().read(), time.sleep(0.002)
"""
DEADLOCKED_RANKS = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    dist.barrier(), print(flush=True)
    if dist.get_rank() == 2:
        dist.all_gather([torch.zeros(1) for _ in range(3)], torch.zeros(1))  # odd
    dist.all_reduce(torch.zeros(1))  # usual
"""
TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=3")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}
LOADER = """
    import torch
    class Items(torch.utils.data.Dataset):
        def __len__(self): return 10**6
        def __getitem__(self, index):
            return sum(i * i for i in range(50_000))  # hot
    for number, batch in enumerate(torch.utils.data.DataLoader(Items(), 4, num_workers=2)):
        number or print(flush=True)
"""
CHURN = """
    import os, threading
    def work():
        return sum(i * i for i in range(100_000))  # hot
    print(flush=True)
    while True:
        (thread := threading.Thread(target=work)).start()
        os.waitpid(os.fork() or os._exit(0), 0), thread.join()
"""
