// ferry-gusli runs GUSLI's client library for one device, on behalf of the Ferry process that starts it. The library aborts
// when its server dies, so Ferry does not load it. docs/guides/gusli.md says how to compile this file.
//
// Standard input is a socket to Ferry. store/gusli/client.go has the other half of each message.

#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <string>

#include <gusli_client_api.hpp>

static_assert(gusli::global_clnt_context::BREAKING_VERSION == 1, "GUSLI's interface has changed");

namespace {

constexpr char protocol[] = "1";
constexpr size_t buffer_size = 8 << 20, max_block = 1 << 20, max_batch = 512;

// Ferry is sent a Hello with the buffer's descriptor. Then it sends batches, and gets an int64_t of GUSLI's status for each.
struct Hello {
	uint64_t block_size, blocks;
};
struct Range {
	uint64_t device_offset, buffer_offset, length;
};
struct Batch {
	uint64_t write, count;
};

// fail skips the library's destructors, which would remove names that another process may have taken.
[[noreturn]] void fail(const std::string &why) {
	fprintf(stderr, "\nferry-gusli: %s\n", why.c_str());
	_exit(1);
}

void check(bool ok, const std::string &what) {
	if (!ok) fail(what + ": " + strerror(errno));
}

// Every client of GUSLI gives its shared memory the same names. These are locks on bytes of one file, by which Ferry's take turns.
class Locks {
	int fd;

	static off_t byte_for(const std::string &name) {
		uint64_t hash = 14695981039346656037u; // FNV-1a
		for (unsigned char c : name) hash = (hash ^ c) * 1099511628211u;
		return hash >> 2;
	}
	bool set(const std::string &name, int command, short type) {
		struct flock lock = {};
		lock.l_type = type, lock.l_start = byte_for(name), lock.l_len = 1;
		const bool done = fcntl(fd, command, &lock) == 0;
		check(done || errno == EAGAIN || errno == EACCES, "locking " + name);
		return done;
	}

public:
	Locks() {
		const char *path = "/dev/shm/ferry-gusli.lock";
		const mode_t mask = umask(0);
		fd = open(path, O_RDWR | O_CREAT | O_EXCL, 0666);
		umask(mask);
		if (fd < 0 && errno == EEXIST) fd = open(path, O_RDWR | O_NOFOLLOW);
		check(fd >= 0, path);
	}
	bool try_lock(const std::string &name) { return set(name, F_SETLK, F_WRLCK); }
	void lock(const std::string &name) { set(name, F_SETLKW, F_WRLCK); }
	void unlock(const std::string &name) { set(name, F_SETLK, F_UNLCK); }
};

// take_shared_memory opens what the library has just made, and removes its name, which the server no longer needs.
int take_shared_memory() {
	std::ifstream maps("/proc/self/maps");
	for (std::string line; getline(maps, line);) {
		const size_t at = line.find("/dev/shm/gs");
		if (at == line.npos || line.find(" (deleted)") != line.npos) continue;
		const std::string path = line.substr(at);
		const int fd = open(path.c_str(), O_RDWR | O_NOFOLLOW);
		unsigned long inode = 0;
		struct stat opened;
		sscanf(line.c_str(), "%*s %*s %*s %*s %lu", &inode);
		if (fd < 0 || fstat(fd, &opened) != 0 || opened.st_ino != inode) break;
		unlink(path.c_str());
		return fd;
	}
	fail("another client of GUSLI replaced this one's shared memory while it connected");
}

void send_hello(Hello hello, int fd) {
	alignas(cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {};
	iovec payload = {&hello, sizeof hello};
	msghdr message = {};
	message.msg_iov = &payload, message.msg_iovlen = 1;
	message.msg_control = control, message.msg_controllen = sizeof control;
	cmsghdr *rights = CMSG_FIRSTHDR(&message);
	rights->cmsg_level = SOL_SOCKET, rights->cmsg_type = SCM_RIGHTS, rights->cmsg_len = CMSG_LEN(sizeof fd);
	memcpy(CMSG_DATA(rights), &fd, sizeof fd);
	check(sendmsg(STDIN_FILENO, &message, 0) == sizeof hello, "answering Ferry");
}

bool receive(void *into, size_t size) { return recv(STDIN_FILENO, into, size, MSG_WAITALL) == ssize_t(size); }

class Client {
	const gusli::global_clnt_context &library;
	const std::string ring_lock;
	gusli::backend_bdev_id id;
	gusli::bdev_info info;
	char *buffer;
	Locks locks;
	sem_t completed;
	gusli::io_request_base requests[max_batch];

	// A server tells buffers apart only by their numbers, which each client counts from 1. So that it can serve several of
	// these programs, each claims a number, and uses up the lower ones on a dummy device.
	void claim_buffer_number() {
		gusli::backend_bdev_id dummy;
		dummy.set_from(dummy_id);
		const gusli::global_clnt_context::mem_list page = {gusli::io_buffer_t::construct(buffer, sysconf(_SC_PAGESIZE))};
		bool ok = library.bdev_connect(dummy) == gusli::C_OK;
		for (int number = 1; ok && !locks.try_lock("buffer " + std::to_string(number)); number++)
			ok = library.bdev_bufs_register(dummy, page) == gusli::C_OK && library.bdev_bufs_unregist(dummy, page) == gusli::C_OK;
		if (!ok) fail("GUSLI refused its dummy device");
	}
	gusli::global_clnt_context::mem_list buffers() const { return {gusli::io_buffer_t::construct(buffer, buffer_size)}; }

	// wait returns the first failure of n requests. When the server goes, the library cancels requests with no callback, and then
	// aborts. It gets that far only if those that had ended are released.
	int64_t wait(size_t n) {
		int64_t status = gusli::E_OK;
		std::bitset<max_batch> released;
		for (size_t callbacks = 0; callbacks < n;) {
			callbacks += sem_wait(&completed) == 0;
			while (sem_trywait(&completed) == 0) callbacks++;
			for (size_t i = 0; i < n; i++) {
				if (released[i] || requests[i].get_error() == gusli::E_IN_TRANSFER) continue;
				if (status == gusli::E_OK) status = requests[i].get_error();
				requests[i].done();
				released[i] = true;
			}
		}
		return status;
	}

public:
	static constexpr char dummy_id[] = "ferry-dummy";

	Client(const gusli::global_clnt_context &context, const char *device) : library(context), ring_lock(std::string("ring ") + device) {
		id.set_from(device);
		sem_init(&completed, 0, 0);
		void *room = mmap(nullptr, buffer_size + max_block, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		check(room != MAP_FAILED, "mmap");
		buffer = static_cast<char *>(room) + -uintptr_t(room) % max_block;
	}

	void connect(const std::string &address) {
		if (!locks.try_lock("server " + address)) fail("another process is using the device, and its server takes one client");
		locks.lock(ring_lock);
		if (library.bdev_connect(id) != gusli::C_OK || library.bdev_get_info(id, info) != gusli::C_OK) fail("no server accepts the connection");
		close(take_shared_memory());
		locks.unlock(ring_lock);
		if (max_block % info.block_size != 0) fail("the device's blocks of " + std::to_string(info.block_size) + " bytes do not divide 1 MiB");

		locks.lock("buffers");
		claim_buffer_number();
		if (library.bdev_bufs_register(id, buffers()) != gusli::C_OK) fail("the server did not take the buffer");
		const int fd = take_shared_memory();
		locks.unlock("buffers");
		errno = posix_fallocate(fd, 0, buffer_size);
		check(errno == 0, "8 MiB in /dev/shm");
		send_hello({info.block_size, info.num_total_blocks}, fd);

		// The library would connect again by itself, with a new buffer that Ferry has not mapped. Now it can open nothing.
		const rlimit none = {0, 0};
		check(setrlimit(RLIMIT_NOFILE, &none) == 0, "setrlimit");
	}

	// move returns once every range has ended, with the first failure.
	int64_t move(gusli::io_type op, const Range *ranges, size_t count, size_t depth) {
		depth = std::min<size_t>(depth, info.num_max_inflight_io);
		int64_t status = gusli::E_OK;
		for (size_t first = 0; first < count && status == gusli::E_OK; first += depth) {
			const size_t n = std::min(depth, count - first);
			for (size_t i = 0; i < n; i++) {
				const Range &r = ranges[first + i];
				auto &request = requests[i] = {};
				request.params.init_1_rng(op, info.bdev_descriptor, r.device_offset, r.length, buffer + r.buffer_offset);
				request.params.set_safe_io(true); // Ferry has checked it, and the library's check refuses a device's last block
				request.params.set_completion(&completed, +[](void *semaphore) { sem_post(static_cast<sem_t *>(semaphore)); });
				request.submit_io();
			}
			status = wait(n);
		}
		return status;
	}

	void disconnect() {
		// Disconnecting removes the ring's name. If another process has that now, the server sees the socket close instead.
		if (library.bdev_bufs_unregist(id, buffers()) == gusli::C_OK && locks.try_lock(ring_lock)) (void)library.bdev_disconnect(id);
	}
};

// Signals that Ferry's process ignores or blocks must end this one. GUSLI's aborts are expected, and need no core.
void reset_process() {
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, nullptr);
	for (int number : {SIGPIPE, SIGALRM, SIGABRT}) signal(number, SIG_DFL);
	const rlimit no_core = {0, 0};
	setrlimit(RLIMIT_CORE, &no_core);
}

} // namespace

int main(int argc, char **argv) {
	const char *cookie = getenv("GUSLI_COOKIE");
	if (argc != 7 || strcmp(argv[1], protocol) != 0 || !cookie) fail("only Ferry starts this program; compile it from the same release");
	const char *address = argv[2], *id = argv[3], *name = argv[4];
	const unsigned depth = atoi(argv[5]);
	const unsigned patience = atoi(argv[6]); // in seconds, in case Ferry has gone while the server is stalled
	reset_process();

	const std::string config = std::string("# Ferry\nversion=1\n") + id + " N W D " + address + " " + cookie + "\n" + Client::dummy_id + " x W N none none\n";
	gusli::global_clnt_context::init_params params;
	params.log = stderr, params.config_file = config.c_str(), params.client_name = name;
	try {
		alarm(patience);
		const gusli::global_clnt_context library(params);
		static Client client(library, id);
		client.connect(address);
		static Range ranges[max_batch];
		for (Batch batch; alarm(0), receive(&batch, sizeof batch) && batch.count <= max_batch && receive(ranges, batch.count * sizeof(Range));) {
			alarm(patience);
			const int64_t status = client.move(batch.write ? gusli::G_WRITE : gusli::G_READ, ranges, batch.count, depth);
			if (send(STDIN_FILENO, &status, sizeof status, MSG_NOSIGNAL) != sizeof status) break;
		}
		alarm(patience);
		client.disconnect();
		_exit(0);
	} catch (const std::exception &e) {
		fail(std::string("GUSLI: ") + e.what());
	}
}
