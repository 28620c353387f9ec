"""With this folder on PYTHONPATH, Python notes and refuses any contact with another machine."""

import os
import sys

LOCAL = (None, "", "localhost", "127.0.0.1", "::1")


def watch(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in LOCAL:
        with open(os.environ["CONTACTS_FILE"], "a") as contacts:  # noqa: PTH123
            print(host, sys.argv, file=contacts)
        raise OSError(f"{host} may not be contacted")


sys.addaudithook(watch)
