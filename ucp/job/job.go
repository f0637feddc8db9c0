// Package job starts a parallel program under the launcher that a cluster already has.
//
// [Join] gives each process its rank, the job's size and a worker, and [Job.Endpoint]
// connects to another rank on first use. MPICH's mpiexec and Slurm's srun --mpi=pmi2
// need no settings. Under Open MPI's mpirun, torchrun, plain srun and Kubernetes indexed
// Jobs, the ranks connect to [Config.Root] and authenticate with [Config.Secret]. With no launcher,
// the process is a job of one.
package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

// MaxSize is the most ranks that a job may have.
const MaxSize = 1 << 16

// How many handshakes Endpoints has under way at once.
const connectWindow = 16

// Config configures a [Job]. The zero value works, and a field left zero takes the variable in its comment.
type Config struct {
	// Context configures the job's context.
	Context ucp.Config
	// Worker configures the job's worker. Its default name is "rank N", and its TLS covers the bootstrap too.
	// Give that a ServerName which every rank's certificate has.
	Worker ucp.WorkerConfig

	// Rank (GOCX_JOB_RANK) and Size (GOCX_JOB_SIZE) override those of any launcher. Rank is used only if
	// Size is set here.
	Rank, Size int
	// Root (GOCX_JOB_ROOT) is where rank 0 listens and the others dial: "host:port",
	// or a Unix socket. The default is MASTER_ADDR and MASTER_PORT + 1, if those are set.
	// A launcher that speaks PMI needs none.
	Root string
	// Secret (GOCX_JOB_SECRET) admits a process at Root. Use 16 or more random bytes, new for each job.
	Secret string
	// Timeout (GOCX_JOB_TIMEOUT) bounds the wait for the other ranks in Join. The default is 5 minutes.
	Timeout time.Duration
}

// A Job is one process's part in a parallel program. It is safe for concurrent use,
// but with a single-owner worker only the owner may call Barrier, Finish and Close.
// Concurrent barriers run one after another. No handler or callback may call a method that takes a context.
type Job struct {
	launchInfo
	context   *ucp.Context
	worker    *ucp.Worker
	pmi       *pmiClient // nil under other launchers
	bootstrap *bootstrap // nil in a job of one

	workerInfos []workerInfo
	ranks       map[uint64]int // by worker id
	endpoints   []atomic.Pointer[ucp.Endpoint]

	closing  sync.Once
	closeErr error
}

// Join opens a context and a worker, and returns when every rank has called it. If ctx
// or the timeout ends first, a [MissingError] names the ranks that have not.
// Under a launcher that speaks PMI, a process can join only once.
func Join(ctx context.Context, config Config) (*Job, error) {
	p, err := readLaunchInfo(config)
	if err != nil {
		return nil, &ucp.OpError{Op: "join", Err: err}
	}
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	j := &Job{launchInfo: p}
	if err := j.join(ctx, config); err != nil {
		_ = j.Close() // the first error is the cause
		return nil, j.wrapError("join", err)
	}
	return j, nil
}

func (j *Job) join(ctx context.Context, config Config) (err error) {
	if j.launcher == launcherPMI {
		if j.pmi, err = openPMI(ctx, j.pmiFD); err != nil {
			return err
		}
	}
	if j.context, err = ucp.Open(config.Context); err != nil {
		return err
	}
	config.Worker.Name = cmp.Or(config.Worker.Name, fmt.Sprint("rank ", j.rank))
	if j.worker, err = j.context.NewWorker(config.Worker); err != nil {
		return err
	}
	address, err := j.worker.Address()
	if err != nil {
		return err
	}
	local := workerInfo{ID: j.worker.ID(), Address: address}
	j.workerInfos = []workerInfo{local}
	if j.size > 1 {
		if j.bootstrap, err = openBootstrap(ctx, j.context, config.Worker.TLS, j.launchInfo, j.pmi); err != nil {
			return err
		}
		if j.workerInfos, err = j.bootstrap.exchangeAddresses(ctx, local); err != nil {
			return err
		}
	}
	j.endpoints = make([]atomic.Pointer[ucp.Endpoint], j.size)
	j.ranks = make(map[uint64]int, j.size)
	for rank, c := range j.workerInfos {
		j.ranks[c.ID] = rank
	}
	return nil
}

// Rank returns this process's number, from 0 to Size-1.
func (j *Job) Rank() int { return j.rank }

// Size returns the number of ranks.
func (j *Job) Size() int { return j.size }

// Launcher names where the rank came from: "PMI", "Open MPI", "torchrun", "Slurm", "Kubernetes", "settings" or "none".
func (j *Job) Launcher() string { return j.launcher }

// Context returns the job's context, which Finish and Close close.
func (j *Job) Context() *ucp.Context { return j.context }

// Worker returns the worker of the job's endpoints. All its tags and handlers are the application's.
func (j *Job) Worker() *ucp.Worker { return j.worker }

// Endpoint returns the endpoint to a rank, which may be this one. The first call connects,
// and that rank need not be in a call. Later ones return the same endpoint, even if it has ended.
func (j *Job) Endpoint(ctx context.Context, rank int) (*ucp.Endpoint, error) {
	if rank < 0 || rank >= j.size {
		return nil, j.wrapError("endpoint", fmt.Errorf("%w: a job of %d has no rank %d", ucp.ErrInvalid, j.size, rank))
	}
	if ep := j.endpoints[rank].Load(); ep != nil {
		return ep, nil
	}
	ep, err := j.worker.Connect(ctx, j.workerInfos[rank].Address)
	if err != nil {
		return nil, j.wrapError(fmt.Sprint("reach rank ", rank), err)
	}
	j.endpoints[rank].CompareAndSwap(nil, ep)
	return j.endpoints[rank].Load(), nil
}

// Endpoints returns the endpoint of every rank, in a new slice by rank. It connects several at once.
func (j *Job) Endpoints(ctx context.Context) ([]*ucp.Endpoint, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	endpoints := make([]*ucp.Endpoint, j.size)
	var taken atomic.Int64
	var failed sync.Once
	var failure error
	var connecting sync.WaitGroup
	for range min(connectWindow, j.size) {
		connecting.Go(func() {
			for n := int(taken.Add(1)); n <= j.size; n = int(taken.Add(1)) {
				rank := (j.rank + n) % j.size // so that the ranks do not all start on the same one
				var err error
				if endpoints[rank], err = j.Endpoint(ctx, rank); err != nil {
					failed.Do(func() { failure = err })
					cancel()
					return
				}
			}
		})
	}
	connecting.Wait()
	if failure != nil {
		return nil, failure
	}
	return endpoints, nil
}

// RankOf returns the rank at the far end of ep, such as a message's [ucp.Info.Endpoint],
// whichever side connected. It reports false for an endpoint that leaves the job.
func (j *Job) RankOf(ep *ucp.Endpoint) (rank int, ok bool) {
	if ep != nil {
		rank, ok = j.ranks[ep.PeerID()]
	}
	return rank, ok
}

// Barrier returns when every rank has called it, and the worker makes progress meanwhile.
// It goes through rank 0, so it is for a program's phases and not its inner loop.
//
// It fails on every rank with a [MissingError] if any rank's ctx ends first, and with
// [ucp.ErrPeerLost] if a rank has left. Every later barrier then fails too.
func (j *Job) Barrier(ctx context.Context) error {
	return j.wrapError("barrier", j.barrier(ctx))
}

func (j *Job) barrier(ctx context.Context) (err error) {
	if j.bootstrap == nil {
		return nil
	}
	if !j.worker.SingleOwner() {
		return j.bootstrap.barrier(ctx)
	}
	// Another rank may need this worker to serve it before it can come.
	waiting, passed := context.WithCancel(context.Background())
	go func() {
		err = j.bootstrap.barrier(ctx)
		passed()
	}()
	_ = j.worker.WaitUntil(waiting, func() bool { return false }) // ends only by an error
	<-waiting.Done()
	return err
}

// Finish shuts the job down gracefully. It waits as [Job.Barrier] does, so that no rank leaves while
// another needs it, then closes as [Job.Close] does, and reports success to the launcher.
func (j *Job) Finish(ctx context.Context) error {
	if err := j.barrier(ctx); err != nil {
		return errors.Join(j.wrapError("finish", err), j.Close())
	}
	return j.close(true)
}

// Close closes the job's context without waiting for the other ranks, whose barriers then
// fail. If the process ends without Finish, mpiexec ends the whole job. Close after
// Finish or Close only repeats their result, so it may be deferred.
func (j *Job) Close() error { return j.close(false) }

func (j *Job) close(finished bool) error {
	j.closing.Do(func() {
		var err error
		if j.context != nil {
			err = j.context.Close()
		}
		if j.pmi != nil {
			if err == nil && finished {
				err = j.pmi.finalize()
			}
			j.pmi.close()
		}
		j.closeErr = j.wrapError("close", err)
	})
	return j.closeErr
}

// wrapError says which rank an error is from, since ranks share a terminal.
func (j *Job) wrapError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &ucp.OpError{Op: fmt.Sprintf("rank %d of %d: %s", j.rank, j.size, op), Err: stripPrefix(err)}
}
