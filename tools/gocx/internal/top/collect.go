package top

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gocx-project/gocx/ucs/debug/eventlog"
	"github.com/gocx-project/gocx/ucs/debug/statseg"
	"github.com/gocx-project/gocx/ucs/status"
)

type process struct {
	PID     int      `json:"pid"`
	Rank    *int     `json:"rank"`
	Command string   `json:"command"`
	Workers []worker `json:"workers"`
	Error   string   `json:"error,omitempty"` // why a worker could not be read
}

type worker struct {
	Name  string  `json:"name"`
	State string  `json:"state"`
	Age   float64 `json:"picture_age_seconds"`
	statseg.Snapshot
	Events []event `json:"events"`
}

type event struct {
	Age  float64 `json:"age_seconds"`
	Text string  `json:"text"`
}

// A worker's states, as the JSON output names them.
const (
	stopped    = "stopped"
	notPolling = "away"    // shown as "not polling"
	waiting    = "waiting" // the application is blocked in a call, and there is no traffic
	active     = "active"
	idle       = "idle"
)

// A worker that is polled publishes a snapshot each second.
const staleAfter = 2500 * time.Millisecond

// readProcesses reads one process, or with pid 0 all that the kernel lets this user see.
func readProcesses(pid int) ([]process, error) {
	if pid != 0 {
		p, err := readProcess(pid)
		return []process{p}, err
	}
	entries, err := os.ReadDir("/proc")
	processes := []process{}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, err := readProcess(pid); err == nil {
				processes = append(processes, p)
			}
		}
	}
	slices.SortFunc(processes, func(a, b process) int { return a.PID - b.PID })
	return processes, err
}

func readProcess(pid int) (process, error) {
	p := process{PID: pid, Workers: []worker{}}
	dir := "/proc/" + strconv.Itoa(pid)
	paths, err := eventlog.ListFiles(dir)
	switch {
	case errors.Is(err, os.ErrPermission):
		return p, fmt.Errorf("process %d belongs to another user, or is not dumpable: %w", pid, err)
	case errors.Is(err, os.ErrNotExist):
		return p, fmt.Errorf("process %d: %w", pid, syscall.ESRCH)
	case err != nil:
		return p, fmt.Errorf("process %d: %w", pid, err)
	}
	isProcessStopped := len(paths) > 0 && isStopped(dir)
	for _, path := range paths {
		snapshot, contents, err := statseg.Read(path)
		if err == nil {
			p.Workers = append(p.Workers, newWorker(snapshot, contents, isProcessStopped, eventlog.Now()))
		} else if !errors.Is(err, os.ErrNotExist) {
			p.Error = status.Printable(err.Error())
		}
	}
	if len(p.Workers) == 0 && p.Error == "" {
		return p, fmt.Errorf("process %d has no open gocx worker", pid)
	}
	if len(p.Workers) > 0 && p.Workers[0].Rank >= 0 {
		p.Rank = &p.Workers[0].Rank
	}
	name, _ := os.ReadFile(dir + "/comm") // not the arguments, which may hold a secret
	p.Command = status.Printable(strings.TrimSuffix(string(name), "\n"))
	return p, nil
}

// isStopped reports whether a signal or a debugger has stopped the process.
func isStopped(dir string) bool {
	stat, _ := os.ReadFile(dir + "/stat")
	_, state, _ := strings.CutLast(string(stat), ")")
	return strings.HasPrefix(strings.ToUpper(state), " T")
}

// newConnectRequest describes a blocked Dial, Connect or Accept, which no snapshot lists.
func newConnectRequest(c eventlog.Call, now int64) statseg.Request {
	r := statseg.Request{Op: status.Printable(c.Op), Peer: status.Printable(c.Peer), FirstSeenAt: c.StartedAt, Age: time.Duration(now - c.StartedAt).Seconds()}
	r.WaitReason = "connection handshake"
	if c.Op == "accept" {
		r.WaitReason = "incoming connection"
	}
	return r
}

// labelBarrier relabels the probe in which package job's bootstrap worker waits for the other ranks.
func labelBarrier(workerName string, r *statseg.Request) {
	if r.Op == "probe" && bootstrapWorkerName.MatchString(workerName) {
		r.Op = "barrier"
		r.Tagged = false
		r.WaitReason = "the other ranks"
	}
}

var bootstrapWorkerName = regexp.MustCompile(`^rank \d+ \(bootstrap\)$`)

func newWorker(snapshot statseg.Snapshot, contents eventlog.Contents, isProcessStopped bool, now int64) worker {
	age := time.Duration(now - snapshot.Timestamp)
	w := worker{Name: status.Printable(contents.Worker), State: idle, Age: age.Seconds(), Snapshot: snapshot, Events: []event{}}
	switch {
	case isProcessStopped:
		w.State = stopped
	case age > staleAfter:
		w.State = notPolling
	case w.Rate != statseg.Traffic{}:
		w.State = active
	case w.Waiting || len(contents.Calls) > 0:
		w.State = waiting
	}
	// A worker that is polled may have completed its requests since the snapshot.
	pendingUntil := w.Timestamp
	if w.isStale() {
		pendingUntil = now
		w.Rate = statseg.Traffic{}
		for i := range w.Peers {
			w.Peers[i].Rate = statseg.Traffic{}
		}
	}
	for i := range w.Pending {
		labelBarrier(w.Name, &w.Pending[i])
		w.Pending[i].Age = time.Duration(pendingUntil - w.Pending[i].FirstSeenAt).Seconds()
	}
	w.Truncated = w.Truncated || contents.CallsTruncated
	for _, c := range contents.Calls {
		w.Pending = append(w.Pending, newConnectRequest(c, now))
	}
	for _, e := range contents.Events {
		w.Events = append(w.Events, event{time.Duration(now - e.Timestamp).Seconds(), status.Printable(e.Text)})
	}
	slices.SortStableFunc(w.Peers, func(a, b statseg.Peer) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortStableFunc(w.Pending, func(a, b statseg.Request) int {
		return cmp.Or(cmp.Compare(a.FirstSeenAt, b.FirstSeenAt), cmp.Compare(a.Peer, b.Peer), cmp.Compare(a.Op, b.Op), cmp.Compare(a.Tag, b.Tag))
	})
	return w
}
