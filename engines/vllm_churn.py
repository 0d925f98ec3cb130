"""Requests that are late or abandoned, for a pair of servers that are frozen and killed.

The seed fixes what each client does and the order of the faults. Their timing is the machine's.
"""

import collections
import contextlib
import http.client
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor, wait

from harness import wait_until
from vllm_pairs import MAX_TOKENS, for_prefill, in_advance
from vllm_servers import BLOCK_TOKENS, tokens

ROUNDS, ROUND_REQUESTS = 5, 200
CLIENTS = 12
LEASE = 2
POOL_BLOCKS = MAX_TOKENS // BLOCK_TOKENS  # seven requests fill it
PATIENCE = 180  # the seconds after which a request counts as hung

# What a client does, and how often. Only a router for push can be early.
HABITS = {"prompt": 64, "early": 14, "late": 6, "leaves the decoder": 10, "leaves the prefill server": 4, "vanishes": 2}


class Refused(Exception):
    """A server has answered with an error."""


class Churn:
    """A request's outcome is right, wrong, hung, abandoned, failed (by a server), or cut off (by a kill)."""

    def __init__(self, pair, seed):
        self.pair, self.random = pair, random.Random(seed)
        self.outcomes, self.counters = collections.Counter(), collections.Counter()
        self._kills = 0  # odd while a server is being killed and restarted
        self._known = None  # the prefill server's last kv_transfer_params

    def run_round(self, victim):
        """Sends requests, and meanwhile freezes each server twice and kills the victim, if there is one."""
        faults = [(self._freeze, server) for server in self.pair.servers * 2] + [(self._kill, victim)] * bool(victim)
        self.random.shuffle(faults)
        moments = sorted(self.random.sample(range(CLIENTS, ROUND_REQUESTS - CLIENTS), len(faults)))
        habits = self.random.choices(list(HABITS), list(HABITS.values()), k=ROUND_REQUESTS)
        with ThreadPoolExecutor(CLIENTS) as clients:
            requests = [
                clients.submit(self._outcome, next(self.pair.questions), habit, self.random.random())
                for habit in habits
            ]
            try:
                for moment, (fault, server) in zip(moments, faults, strict=True):
                    chance = self.random.random()
                    wait_for_first(requests, moment)
                    fault(server, chance)
                self.outcomes.update(request.result() for request in requests)
            finally:
                clients.shutdown(wait=False, cancel_futures=True)

    def count(self, server):
        """Adds a server's counters to the totals, before it ends."""
        for name in "bytes_transferred_count", "num_failed_transfers_total", "num_kv_expired_reqs_total":
            self.counters[name] += int(server.metric(f"nixl_{name}"))

    def _freeze(self, server, chance):
        with server.process.stalled(2.5 * LEASE * chance):
            pass

    def _kill(self, server, chance):
        assert server.process.running, f"{server.name} has ended by itself"
        self.count(server)
        time.sleep(chance / 10)
        self._kills += 1
        server.process.kill()
        server.launch()
        server.await_ready()
        self._kills += 1

    def _outcome(self, question, habit, chance):
        wait_until("both servers are up", lambda: self._kills % 2 == 0, timeout=900)
        kills = self._kills
        try:
            answer = self._ask(question.request(), habit, chance)
        except TimeoutError:
            return "hung"
        except (Refused, ConnectionError, http.client.HTTPException) as error:
            if self._kills != kills:
                return "cut off"
            if isinstance(error, Refused):
                return "failed"
            raise
        return "abandoned" if answer is None else "right" if answer == question.answer else "wrong"

    def _ask(self, request, habit, chance):
        """Returns the decoder's tokens, or None if the client does not wait for them."""
        prefill, decoder = self.pair.servers
        if habit == "leaves the prefill server":
            return abandon(prefill, for_prefill(request), chance / 20)
        if habit == "early" and self.pair.pushes and self._known:
            with contextlib.closing(send(decoder, in_advance(request, self._known))) as decoding:
                time.sleep(chance / 5)
                self._prefill(request)
                return tokens(reply(decoding))

        request |= {"kv_transfer_params": self._prefill(request)}
        if habit == "vanishes":
            return None
        if habit == "leaves the decoder":
            return abandon(decoder, request, chance / 10)
        if habit == "late":
            time.sleep(LEASE * (0.8 + chance**2))  # often just as the lease ends
        with contextlib.closing(send(decoder, request)) as decoding:
            return tokens(reply(decoding))

    def _prefill(self, request):
        with contextlib.closing(send(self.pair.prefill, for_prefill(request))) as prefilling:
            self._known = parameters = reply(prefilling)["kv_transfer_params"]
        return parameters


def wait_for_first(requests, count):
    """Waits until that many requests have ended."""
    while sum(request.done() for request in requests) < count:
        wait([request for request in requests if not request.done()], 0.1, "FIRST_COMPLETED")


def send(server, request):
    return server.host.send(server.port, "/v1/completions", request, PATIENCE)


def reply(connection):
    response = connection.getresponse()
    text = response.read()
    if response.status != 200:
        raise Refused(text)
    return json.loads(text)


def abandon(server, request, seconds):
    with contextlib.closing(send(server, request)):
        time.sleep(seconds)
