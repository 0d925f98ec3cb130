package gds_test

import (
	"context"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/driver/cufile"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/file"
	"github.com/ferry-xfer/ferry/store/gds"
)

const manyPages = 200 * page // more than a batch

// apart lists a region's pages so that none joins the next.
func apart(r *ferry.Region) ferry.List {
	pages := int(r.Size() / page)
	return ferry.Concat(r.Strided(0, page, 2*page, pages/2), r.Strided(page, page, 2*page, pages/2))
}

func TestWhatCuFileWouldNotMoveDirectlyIsStaged(t *testing.T) {
	cudatest.UseFake(t) // so that on a GPU it counts as skipped
	for phrase, arrange := range map[string]func(*testing.T, cudatest.Fake){
		"cannot load":              func(t *testing.T, _ cudatest.Fake) { cudatest.NameCuFile(t, "libcufile-missing.so") },
		"neither nvidia-fs nor":    func(_ *testing.T, f cudatest.Fake) { f.SetCuFile(cudatest.CuFileStatus, 0) },
		"force compatibility mode": func(_ *testing.T, f cudatest.Fake) { f.SetCuFile(cudatest.CuFileForcesCompatibility, 1) },
		"managed":                  nil,
		"host buffers stand in": func(_ *testing.T, f cudatest.Fake) { // no file system of a test is ScaleFlux's
			f.SetCuFile(cudatest.CuFileControl, 1<<1)
			f.SetCuFile(cudatest.CuFileStatus, 1<<7)
		},
	} {
		t.Run(phrase, func(t *testing.T) {
			fake := cudatest.UseFake(t)
			s, before := newFixture(t, fake.Driver), fake.Calls(submit)
			f, m := s.file(Noise(1, manyPages), file.Options{}), s.tensor(0, make([]byte, manyPages))
			if arrange != nil {
				arrange(t, fake)
			} else {
				fake.Manage(m.Start)
				m = s.wrap(m.Tensor, manyPages)
			}
			wantStaged(t, s.copy(m.All(), f.All()), phrase)
			WantBytes(t, m.content(), Noise(1, manyPages))
			wantFallback(t, f, phrase)
			if fake.Calls(submit) != before {
				t.Fatal("cuFile was given a batch")
			}
		})
	}
}

// The real library adds a line to cufile.log each time that it is asked.
func TestACuFileInForcedCompatibilityModeIsNotAskedForItsProperties(t *testing.T) {
	fake := cudatest.UseFake(t)
	fake.SetCuFile(cudatest.CuFileForcesCompatibility, 1)
	s, before := newFixture(t, fake.Driver), fake.Calls("cuFileDriverGetProperties")
	wantStaged(t, s.copy(s.tensor(0, make([]byte, page)).All(), s.file(Noise(1, page), file.Options{}).All()), "force compatibility mode")
	if fake.Calls("cuFileDriverGetProperties") != before {
		t.Error("it was asked")
	}
}

func TestAFailureAtAnyStepIsMadeGoodByStaging(t *testing.T) {
	cudatest.UseFake(t) // so that on a GPU it counts as skipped
	for _, c := range []struct {
		call   string
		nth    int
		result cu.Result
		why    string
		lasts  bool
	}{
		{"cuFileDriverGetProperties", 1, internalError, "cuFileDriverGetProperties", true},
		{"cuFileHandleRegister", 1, cu.Result(cufile.IONotSupported), "does not support this file", true},
		{"cuFileBufRegister", 1, cu.Result(cufile.DeviceNotSupported), "does not support this GPU", true},
		{"cuFileBufRegister", 1, cu.Result(cufile.MemoryAlreadyRegistered), "registered already", true},
		{"cuFileBatchIOSetUp", 1, internalError, "cuFileBatchIOSetUp", false},
		{submit, 1, internalError, submit, false},
		{submit, 2, internalError, submit, false},
		{"cuFileBatchIOGetStatus", 4, internalError, "cuFileBatchIOGetStatus", false},
		{"cuFileEntry", 9, entryFailed, "failed to move", false},
		{"cuFileEntry", 9, entryShort, "failed to move", false},
		{"cuFileEntry", 9, entryTimedOut, "timed out", false},
	} {
		for name, write := range map[string]bool{"read": false, "write": true} {
			t.Run(c.call+"/"+name, func(t *testing.T) {
				fake := cudatest.UseFake(t)
				s := newFixture(t, fake.Driver)
				f, m := s.file(Noise(1, manyPages), file.Options{Write: true}), s.tensor(0, Noise(2, manyPages))
				dst, src, want := apart(m.Region), apart(f.Region), Noise(1, manyPages)
				if write {
					dst, src, want = src, dst, Noise(2, manyPages)
				}
				fake.Fail(c.call, c.nth, c.result)
				fake.Fail("cuFileBatchIOCancel", 1, internalError)
				request := s.copy(dst, src)
				wantStaged(t, request, c.why)
				WantBytes(t, m.content(), want)
				WantBytes(t, f.content(), want)

				Check(t, request.Start(Context(t), ferry.CopyOptions{}))
				Check(t, request.Wait())
				if c.lasts {
					wantStaged(t, request, c.why)
				} else {
					wantDirect(t, request)
				}
			})
		}
	}
}

func TestMemoryThatCannotBePinnedStillGoesThroughCuFile(t *testing.T) {
	const size = 2<<20 + page
	fake := cudatest.UseFake(t)
	fake.Fail("cuFileBufRegister", 1, cu.Result(cufile.PinningFailed))
	fake.SetCuFile(cudatest.CuFileBatchSize, 2)
	s := newFixture(t, fake.Driver)
	f, m := s.file(Noise(1, size), file.Options{}), s.tensor(0, make([]byte, size))
	wantDirect(t, s.copy(m.All(), f.All()))
	WantBytes(t, m.content(), Noise(1, size))
	wantFallback(t, f, "no room to pin")
}

func TestABatchIsDrainedBeforeItsMemoryIsReleased(t *testing.T) {
	cudatest.UseFake(t) // so that on a GPU it counts as skipped
	for _, how := range []string{"cancel", "region", "memory", "file", "agent"} {
		t.Run(how, func(t *testing.T) {
			fake := cudatest.UseFake(t)
			s := newFixture(t, fake.Driver)
			f, m := s.file(Noise(1, manyPages), file.Options{}), s.tensor(0, make([]byte, manyPages))
			ctx, cancel := context.WithCancel(Context(t))
			defer cancel()
			request := Must(s.Prepare(apart(m.Region), apart(f.Region)))
			batches, entries, resume := fake.Calls(submit), fake.Calls("cuFileEntry"), fake.Pause()
			Check(t, request.Start(ctx, ferry.CopyOptions{}))
			Eventually(t, "a batch is in flight", func() bool { return fake.Calls(submit) > batches })

			ended := Begin(map[string]func() error{
				"cancel": func() error { cancel(); return request.Wait() },
				"region": m.Close, "memory": m.memory.Close, "file": f.store.Close, "agent": s.Close,
			}[how])
			WantPending(t, ended, "the end, with a batch in flight")
			if how == "cancel" {
				cancel() // which has then reached the copy, however late the other goroutine is
			}
			resume()
			err := Await(t, ended, "the end")
			moved := fake.Calls("cuFileEntry") - entries
			if how != "cancel" {
				Check(t, err)
			} else {
				WantError(t, err, context.Canceled)
			}
			if moved != 128 && (how == "cancel" || moved != manyPages/page) {
				t.Errorf("it ended after %d entries, and the first batch has 128", moved)
			}
			_ = request.Wait() // the copy may have won the race
		})
	}
}

func TestAFailedWriteHasItsErrnoAndPath(t *testing.T) {
	for _, failsPoll := range []int32{0, 1} {
		driver := cudatest.Use(t)
		if !cudatest.Real {
			cudatest.Fake{Driver: driver}.SetCuFile(cudatest.CuFileFailedEntryFailsPoll, failsPoll)
		}
		s := newFixture(t, driver)
		f, m := s.file(nil, file.Options{Write: true, Size: manyPages}), s.tensor(0, Noise(1, manyPages))
		var old unix.Rlimit
		Check(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &old))
		Check(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: manyPages / 2, Max: old.Max}))
		err := s.start(apart(f.Region), apart(m.Region)).Wait()
		Check(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &old))
		WantError(t, err, unix.EFBIG, f.path)
		Check(t, s.Close())
	}
}

func TestADescriptorsFlagsAreKept(t *testing.T) {
	s := newFixture(t, cudatest.Use(t))
	m := s.tensor(0, Noise(1, page))
	attach := func(flags int) ferry.List {
		opened := Closing(t, Must(os.OpenFile(TempFile(t, "stored", Noise(1, page)), flags, 0)))
		return Must(s.Attach(gds.New(Must(file.New(opened, file.Options{Write: true}))))).All()
	}
	wantDirect(t, s.copy(attach(os.O_WRONLY|unix.O_NOATIME), m.All()))
	WantError(t, s.start(m.All(), attach(os.O_WRONLY)).Wait(), ferry.ErrDenied, "only for writing")
	wantStaged(t, s.copy(attach(os.O_RDWR|os.O_SYNC), m.All()), "synchronous writes")
}

func TestCuFileLeavesTheProgramsLock(t *testing.T) {
	fake := cudatest.UseFake(t)
	s := newFixture(t, fake.Driver)
	f, m := s.file(Noise(1, page), file.Options{}), s.tensor(0, make([]byte, page))
	ours, others := Closing(t, Must(os.Open(f.path))), Closing(t, Must(os.Open(f.path)))
	wantDirect(t, s.copy(m.All(), f.All()))
	Check(t, unix.FcntlFlock(ours.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}))

	before, late := fake.Calls("cuFileHandleDeregister"), s.open(f.path, file.Options{})
	wantStaged(t, s.copy(m.All(), late.All()), "record locks")
	Check(t, f.Close())
	Check(t, late.Close())
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	Check(t, unix.FcntlFlock(others.Fd(), unix.F_OFD_GETLK, &lock))
	if int(lock.Pid) != os.Getpid() {
		t.Errorf("the lock has gone: %+v", lock)
	}
	Check(t, unix.FcntlFlock(ours.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_UNLCK}))
	Eventually(t, "the file is deregistered once the lock has gone", func() bool { return fake.Calls("cuFileHandleDeregister") > before })
	Eventually(t, "its descriptors are closed", func() bool { return descriptorsOf(f.path) == 2 })
}

func descriptorsOf(path string) (n int) {
	for _, entry := range Must(os.ReadDir("/proc/self/fd")) {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); target == path {
			n++
		}
	}
	return n
}
