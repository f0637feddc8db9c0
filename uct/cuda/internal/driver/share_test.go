//go:build cuda

package driver_test

import (
	"encoding/hex"
	"errors"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/uct/cuda/cudatest"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

const (
	peerArgument = "DRIVER_TEST_PEER"
	sharedSize   = 2 << 20
)

// peerCommand runs this test again in a second process, where peerArgument is set.
func peerCommand(t *testing.T, argument string, files ...*os.File) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	cmd.Env, cmd.ExtraFiles = append(os.Environ(), peerArgument+"="+argument), files
	return cmd
}

func runPeer(t *testing.T, argument string, files ...*os.File) {
	t.Helper()
	if output, err := peerCommand(t, argument, files...).CombinedOutput(); err != nil {
		t.Fatalf("the peer: %v\n%s", err, output)
	}
}

// checkAndOverwrite checks what the owner wrote at p, and writes something else there.
func checkAndOverwrite(t *testing.T, stream driver.Stream, p driver.Pointer) {
	t.Helper()
	local := cudatest.Alloc(t, cudatest.Device, 0, sharedSize)
	must(t, errors.Join(stream.Copy(getPointer(local, 0), p, sharedSize), stream.Synchronize()))
	expectContents(t, local, 0, randomBytes(1, sharedSize))
	local.Write(0, randomBytes(2, sharedSize))
	must(t, errors.Join(stream.Copy(p, getPointer(local, 0), sharedSize), stream.Synchronize()))
}

func parseHandle(text string) driver.IPCHandle {
	return driver.IPCHandle(mustGet(hex.DecodeString(text)))
}

func TestLegacyIPC(t *testing.T) {
	_, stream := enterContext(t)
	if text := os.Getenv(peerArgument); text != "" {
		p, again := mustGet(driver.OpenIPC(parseHandle(text))), mustGet(driver.OpenIPC(parseHandle(text)))
		must(t, driver.CloseIPC(again))
		checkAndOverwrite(t, stream, p)
		must(t, driver.CloseIPC(p))
		return
	}
	m := cudatest.Alloc(t, cudatest.Device, 0, sharedSize)
	m.Write(0, randomBytes(1, sharedSize))
	handle := mustGet(driver.ExportIPC(getPointer(m, 0)))
	if _, err := driver.OpenIPC(handle); err == nil {
		t.Error("a process opened its own handle")
	}
	runPeer(t, hex.EncodeToString(handle[:]))
	expectContents(t, m, 0, randomBytes(2, sharedSize))

	for _, kind := range []cudatest.Kind{cudatest.Managed, cudatest.Pooled, cudatest.Virtual} {
		if _, err := driver.ExportIPC(getPointer(cudatest.Alloc(t, kind, 0, sharedSize), 0)); err == nil {
			t.Errorf("%s memory has a legacy handle", kind)
		}
	}
}

func TestVirtualMemoryByDescriptor(t *testing.T) {
	device, stream := enterContext(t)
	if os.Getenv(peerArgument) != "" {
		physical, p := mustGet(driver.ImportPhysical(3)), mustGet(driver.Reserve(sharedSize))
		must(t, errors.Join(physical.Map(p, sharedSize), device.GrantAccess(p, sharedSize), physical.Release(), unix.Close(3)))
		checkAndOverwrite(t, stream, p)
		must(t, errors.Join(driver.Unmap(p, sharedSize), driver.Unreserve(p, sharedSize)))
		return
	}
	m := cudatest.Alloc(t, cudatest.VirtualSplit, 0, 2*sharedSize)
	m.Write(sharedSize, randomBytes(1, sharedSize))
	base, size, err := driver.MappedRange(getPointer(m, sharedSize+1))
	if err != nil || base != getPointer(m, sharedSize) || size != sharedSize {
		t.Fatalf("the second mapping is %d bytes at %#x: %v", size, base, err)
	}
	physical := mustGet(driver.RetainPhysical(base))
	file := os.NewFile(uintptr(mustGet(physical.Export())), "memory")
	if mustGet(unix.FcntlInt(file.Fd(), unix.F_GETFD, 0))&unix.FD_CLOEXEC == 0 {
		t.Error("children would inherit the descriptor")
	}
	runPeer(t, "descriptor", file)
	expectContents(t, m, sharedSize, randomBytes(2, sharedSize))
	must(t, errors.Join(file.Close(), physical.Release()))

	private := mustGet(driver.RetainPhysical(getPointer(cudatest.Alloc(t, cudatest.VirtualPrivate, 0, sharedSize), 0)))
	if _, err := private.Export(); err == nil {
		t.Error("private memory was exported")
	}
	must(t, private.Release())
}

func TestDMABufWhereTheDeviceHasIt(t *testing.T) {
	device, _ := enterContext(t)
	fd, err := driver.ExportDMABuf(getPointer(cudatest.Alloc(t, cudatest.Device, 0, sharedSize), 0), sharedSize)
	if has := device.Has(driver.DMABuf); has != (err == nil) {
		t.Fatalf("the device claims dma-bufs: %v; the export gives %v", has, err)
	}
	if err == nil {
		must(t, unix.Close(fd))
	}
}
