"""Loading, forking, signals and exit, each in a process of its own."""

import subprocess
import sys
import textwrap

import pytest

import ferry


def test_importing_loads_nothing_so_a_child_can_be_forked(program):
    output = program("""
        import os, sys, ferry
        loaded = "libferry" in open("/proc/self/maps").read()
        print(loaded, {"numpy", "torch", "asyncio"} & set(sys.modules), flush=True)
        if os.fork() == 0:
            with ferry.Agent("child") as agent:
                print(agent.connect(agent.ticket).name)
        else:
            print(os.wait()[1])
    """)
    assert output == "False set()\nchild\n0\n"


def test_a_child_forked_after_the_load_gets_an_error_and_leaves_its_parent_alone(program):
    output = program("""
        import os, sys, warnings, ferry
        warnings.simplefilter("ignore", DeprecationWarning)  # about threads and fork
        agent = ferry.Agent("parent")
        peer, dropped, kept = agent.connect(agent.ticket), agent.alloc(8), agent.alloc(8)
        if os.fork() == 0:
            for use in (lambda: ferry.Agent("child"), kept.all, agent.next_notification, lambda: peer.notify(b"")):
                try:
                    use()
                except ferry.ForkError as error:
                    print("spawn" in str(error))
            del dropped
            peer.close()
            agent.close()
            sys.exit()  # which runs the finalizers
        status = os.wait()[1]
        peer.notify(b"alive")
        print(status, agent.next_notification().data)
    """)
    assert output == "True\n" * 4 + "0 b'alive'\n"


def test_signals_stay_pythons(program):
    output = program("""
        import os, signal, subprocess, ferry
        seen = []
        signal.signal(signal.SIGTERM, lambda *_: seen.append("TERM"))
        agent = ferry.Agent("a")
        signal.signal(signal.SIGUSR1, lambda *_: seen.append("USR1"))
        for number in (signal.SIGTERM, signal.SIGUSR1):
            signal.raise_signal(number)
        reader, writer = os.pipe()
        os.close(reader)
        try:
            os.write(writer, b"x")
        except BrokenPipeError:
            seen.append("EPIPE")
        print(*seen, subprocess.call(["sh", "-c", "exit 3"]), flush=True)

        # A storm of them, while this thread is in Go.
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        dst, src = agent.alloc(1 << 18), agent.register(os.urandom(1 << 18))
        share = agent.share(src.all(), ferry.READ)
        request = agent.prepare(dst.all(), agent.connect(agent.ticket).open(share.name).all())
        for _ in range(300):
            request.start().wait()
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(dst.view() == src.view())
    """)
    assert output == "TERM USR1 EPIPE 3\nTrue\n"


def test_exit_under_a_live_copy_is_clean(program, other):
    with other.share(other.alloc(64 << 20).all(), ferry.READ, name="s"):
        program(f"""
            import ferry
            agent = ferry.Agent("leaver")
            remote = agent.connect({other.ticket!r}).open("s")
            request = agent.prepare(agent.register(bytearray(remote.size)).all(), remote.all()).start()
        """)
    other.next_event(30)
    assert other.next_event(30).kind == ferry.EventKind.PEER_LEFT


def test_a_missing_library_is_a_clear_error(program):
    output = program("""
        import os, ferry
        os.environ["FERRY_LIBRARY"] = "/no/such/libferry.so"
        try:
            ferry.Agent("a")
        except ferry.Error as error:
            print(error)
    """)
    assert "cannot load libferry: /no/such/libferry.so" in output


FORK_IN_C = """
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns how many sockets a child has. Netlink's are the C library's and Go's, for a moment. */
int sockets_of_child(void) {
    int status, count = 0;
    pid_t child = fork();
    if (child == 0) {
        for (int fd = 3; fd < 1024; fd++) {
            int family;
            socklen_t size = sizeof family;
            count += getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &size) == 0 && family != AF_NETLINK;
        }
        _exit(count);
    }
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}
"""


def test_a_child_has_only_the_programs_sockets_whatever_was_being_opened(program, cc, tmp_path):
    (tmp_path / "fork.c").write_text(FORK_IN_C)
    cc("-shared", "-fPIC", "-o", tmp_path / "fork.so", tmp_path / "fork.c")
    output = program(f"""
        import ctypes, socket, ferry
        from concurrent.futures import ThreadPoolExecutor

        def churn(transport, rounds):
            settings = {{"FERRY_TRANSPORT": transport, "FERRY_SOCKET_DIR": "{tmp_path}", "FERRY_LOG_LEVEL": "off"}}
            for _ in range(rounds):
                with ferry.Agent("a", settings=settings) as a, ferry.Agent("b", settings=settings) as b:
                    a.connect(b.ticket).notify(b"")

        churn("tcp", 1)
        ours = socket.socketpair()  # with numbers that were Ferry's
        fork, counts = ctypes.CDLL("{tmp_path}/fork.so").sockets_of_child, set()
        with ThreadPoolExecutor() as pool:
            churns = [pool.submit(churn, transport, 40) for transport in ("tcp", "shm")]
            while not all(churn.done() for churn in churns):
                counts.add(fork())
        print(counts, [churn.result() for churn in churns])
    """)
    assert output == "{2} [None, None]\n"


def test_a_child_keeps_neither_the_port_nor_the_peers_of_a_parent_that_is_killed(other):
    source = f"""
        import os, sys, ferry
        agent = ferry.Agent("parent")
        agent.connect({other.ticket!r})
        address = agent.address
        if os.fork() == 0:
            print(address, flush=True)
        sys.stdin.read()
    """
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(source)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:
        address = parent.stdout.readline().strip()
        peer = other.next_event(30).peer
        parent.kill()
        parent.wait()
        ferry.Agent("successor", settings={"FERRY_LISTEN": address}).close()
        assert peer.wait_closed(30)


def test_a_child_may_move_a_tensor_that_its_parent_has_registered(program, torch):
    output = program("""
        import os, warnings, torch, ferry
        warnings.simplefilter("ignore", DeprecationWarning)
        tensor = torch.ones(4)
        region = ferry.Agent("a").register(tensor)
        child = os.fork()
        if child:
            os.wait()
        print(tensor.untyped_storage().resizable(), tensor.sum().item())
    """)
    assert output == "True 4.0\nFalse 4.0\n"


@pytest.mark.parametrize("make", ["ferry.Agent('a')", "nixl.nixl_agent('a')"])
def test_the_limit_on_descriptors_stays(program, make):
    output = program(f"""
        import resource, {make.partition(".")[0]}
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        {make}
        print(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    """)
    assert output.splitlines()[-1] == "200"


def test_agents_close_after_every_atexit_hook_and_before_anything_is_freed(program):
    output = program("""
        import atexit, os, socket

        class Probe:
            def __del__(self, write=os.write, probe=socket.socket()):
                write(1, b"listening\\n" if probe.connect_ex(self.address) == 0 else b"closed\\n")

        @atexit.register
        def goodbye():
            agent.connect(agent.ticket).notify(b"bye")
            print(agent.next_notification(30).data, flush=True)

        import ferry
        checker, agent = Probe(), ferry.Agent("a")
        checker.address = "127.0.0.1", int(agent.address.rpartition(":")[2])
    """)
    assert output == "b'bye'\nclosed\n"
