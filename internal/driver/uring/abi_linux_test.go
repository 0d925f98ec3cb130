package uring

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestTheMirrorsMatchTheKernelsHeader(t *testing.T) {
	compile := func(source string) (string, error) {
		command := exec.Command("cc", "-fsyntax-only", "-x", "c", "-")
		command.Stdin = strings.NewReader("#include <stddef.h>\n#include <linux/io_uring.h>\n" + source)
		output, err := command.CombinedOutput()
		return string(output), err
	}
	if _, err := compile("int recent = IORING_SETUP_COOP_TASKRUN;"); err != nil {
		Lacks(t, "C compiler with the headers of Linux 5.19", err)
	}
	var p params
	var s submission
	var c completion
	sq, cq := unsafe.Offsetof(p.sq), unsafe.Offsetof(p.cq)
	var source strings.Builder
	for expression, ours := range map[string]uintptr{
		"IORING_SETUP_COOP_TASKRUN": setupCoopTaskrun, "IORING_FEAT_SINGLE_MMAP": featSingleMmap, "IORING_ENTER_GETEVENTS": enterGetEvents,
		"IORING_OP_READV": opReadv, "IORING_OP_WRITEV": opWritev, "IORING_OFF_SQ_RING": offSQRing, "IORING_OFF_SQES": offSQEs,

		"sizeof(struct io_uring_params)":                 unsafe.Sizeof(p),
		"offsetof(struct io_uring_params, flags)":        unsafe.Offsetof(p.flags),
		"offsetof(struct io_uring_params, features)":     unsafe.Offsetof(p.features),
		"offsetof(struct io_uring_params, sq_off.head)":  sq + unsafe.Offsetof(p.sq.head),
		"offsetof(struct io_uring_params, sq_off.tail)":  sq + unsafe.Offsetof(p.sq.tail),
		"offsetof(struct io_uring_params, sq_off.array)": sq + unsafe.Offsetof(p.sq.array),
		"offsetof(struct io_uring_params, cq_off.head)":  cq + unsafe.Offsetof(p.cq.head),
		"offsetof(struct io_uring_params, cq_off.tail)":  cq + unsafe.Offsetof(p.cq.tail),
		"offsetof(struct io_uring_params, cq_off.cqes)":  cq + unsafe.Offsetof(p.cq.cqes),
		"sizeof(struct io_uring_sqe)":                    unsafe.Sizeof(s),
		"offsetof(struct io_uring_sqe, fd)":              unsafe.Offsetof(s.fd),
		"offsetof(struct io_uring_sqe, off)":             unsafe.Offsetof(s.off),
		"offsetof(struct io_uring_sqe, addr)":            unsafe.Offsetof(s.addr),
		"offsetof(struct io_uring_sqe, len)":             unsafe.Offsetof(s.len),
		"offsetof(struct io_uring_sqe, user_data)":       unsafe.Offsetof(s.userData),
		"sizeof(struct io_uring_cqe)":                    unsafe.Sizeof(c),
		"offsetof(struct io_uring_cqe, res)":             unsafe.Offsetof(c.res),
	} {
		fmt.Fprintf(&source, "_Static_assert(%s == %d, %[1]q);\n", expression, ours)
	}
	if output, err := compile(source.String()); err != nil {
		t.Fatal(output)
	}
}
