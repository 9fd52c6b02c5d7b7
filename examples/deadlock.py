"""Two threads take two locks in opposite orders, and never finish."""

import threading
import time

orders, stock = threading.Lock(), threading.Lock()


def ship() -> None:
    with orders:
        time.sleep(0.1)
        with stock:
            print("shipped")


def restock() -> None:
    with stock:
        time.sleep(0.1)
        with orders:
            print("restocked")


threading.Thread(target=restock, name="restocker").start()
ship()
