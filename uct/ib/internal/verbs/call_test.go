package verbs

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
)

// The C library replaces libibverbs here, which need not be installed.
var libc struct{ mmap, munmap, closeFD, abs, fopen Func }

func bindLibc(t testing.TB) {
	err := Bind("libc.so.6", map[string]*Func{
		"mmap": &libc.mmap, "munmap": &libc.munmap, "close": &libc.closeFD, "abs": &libc.abs, "fopen": &libc.fopen, "__errno_location": &lib.errnoLocation,
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestCallPassesSixArguments(t *testing.T) {
	bindLibc(t)
	page := os.Getpagesize()
	file, err := os.CreateTemp(t.TempDir(), "")
	if err == nil {
		_, err = file.WriteAt([]byte{42}, int64(page))
	}
	if err != nil {
		t.Fatal(err)
	}
	mapped, err := Object[byte](libc.mmap, 0, 1, unix.PROT_READ, unix.MAP_SHARED, file.Fd(), uintptr(page))
	if err != nil || *mapped != 42 {
		t.Fatalf("mapping the second page: %v", err)
	}
	if err := errors.Join(Status(libc.munmap, uintptr(unsafe.Pointer(mapped)), 1), file.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestErrnoIsThatOfTheCall(t *testing.T) {
	bindLibc(t)
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 200 {
				name, mode := []byte("/no/such/file\x00"), []byte("r\x00")
				_, opening := Object[byte](libc.fopen, uintptr(unsafe.Pointer(&name[0])), uintptr(unsafe.Pointer(&mode[0])))
				runtime.Gosched()
				if closing := Status(libc.closeFD, 1<<30); !errors.Is(opening, unix.ENOENT) || !errors.Is(closing, unix.EBADF) {
					t.Errorf("got %v and %v", opening, closing)
				}
			}
		})
	}
	runtime.GC()
	callers.Wait()
}

func TestFastCallsDoNotAllocate(t *testing.T) {
	bindLibc(t)
	var got int32
	if n := testing.AllocsPerRun(100, func() { got = libc.abs.callFast(1<<32-7, 0, 0) }); n != 0 || got != 7 {
		t.Errorf("abs(-7) is %d, with %v allocations", got, n)
	}
}

func TestMissingLibraryOrFunction(t *testing.T) {
	for library, function := range map[string]string{"libgocx-none.so": "abs", "libc.so.6": "gocx_none"} {
		if err := Bind(library, map[string]*Func{function: new(Func)}); !errors.Is(err, status.ErrUnsupported) {
			t.Errorf("%s in %s: %v", function, library, err)
		}
	}
}

func BenchmarkCall(b *testing.B) {
	bindLibc(b)
	b.Run("trampoline", func(b *testing.B) {
		for b.Loop() {
			libc.abs.callFast(1, 2, 3)
		}
	})
	b.Run("purego", func(b *testing.B) {
		for b.Loop() {
			purego.SyscallN(uintptr(libc.abs), 1, 2, 3)
		}
	})
}
