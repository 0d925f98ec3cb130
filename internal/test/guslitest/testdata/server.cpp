// Servers for the tests, on GUSLI's server library. Each prints a line once it listens.
//
//	server example|failing|stuck SOCKET   GUSLI's examples, which keep no bytes
//	server half SOCKET                    answers only requests at offset 0
//	server file SOCKET FILE...            a device for each pair of arguments, in one process

#include <fcntl.h>
#include <sys/stat.h>

#include <string>
#include <thread>

#define UNITEST_CLNT_NAME "ferry"
#include <07examples/server/read_only_ram.hpp>
#include <07examples/server/fail_server_ram.hpp>

class FileServer : public dummy_server_ram {
	int fd;

	void exec_io(gusli::backend_io_req &io) noexcept override {
		const gusli::io_map_t &map = io.params.map();
		my_assert(map.is_valid_for(binfo.block_size) && map.get_offset_end_lba() <= binfo.get_bdev_size());
		io.set_success(io.params.op() == gusli::G_WRITE ? pwrite(fd, map.data.ptr, map.data.byte_len, map.offset_lba_bytes)
								: pread(fd, map.data.ptr, map.data.byte_len, map.offset_lba_bytes));
	}

public:
	FileServer(const char *address, const char *path) : dummy_server_ram("file", "file", address), fd(open(path, O_RDWR)) {
		struct stat file;
		my_assert(fstat(fd, &file) == 0);
		binfo.num_total_blocks = file.st_size / binfo.block_size;
		binfo.num_max_inflight_io = 100;
	}
};

class HalfServer : public dummy_server_ram {
	void exec_io(gusli::backend_io_req &io) noexcept override {
		if (io.params.map().offset_lba_bytes == 0) io.set_success(io.params.buf_size());
	}

public:
	explicit HalfServer(const char *address) : dummy_server_ram("half", "half", address) {}
};

template <class Server> void start(Server *server) {
	std::thread([server] { server->run(); }).detach();
}

int main(int argc, char **argv) {
	const std::string kind = argv[1];
	if (kind == "example") start(new server_ro_lba("example", argv[2]));
	else if (kind == "half") start(new HalfServer(argv[2]));
	else if (kind != "file") start(new fail_server_ram("failing", argv[2], kind == "stuck"));
	else for (int i = 2; i + 1 < argc; i += 2) start(new FileServer(argv[i], argv[i + 1]));
	puts("listening");
	fflush(stdout);
	while (getchar() != EOF) {} // it ends with the test
	_exit(0);
}
