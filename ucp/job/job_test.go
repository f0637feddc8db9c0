package job

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/uct/ucttest"
)

func TestWithNoLauncherItIsAJobOfOne(t *testing.T) {
	ctx := testContext(t)
	j, err := Join(ctx, Config{})
	must(t, err)
	if j.Rank() != 0 || j.Size() != 1 || j.Launcher() != "none" {
		t.Errorf("got rank %d of %d by %s", j.Rank(), j.Size(), j.Launcher())
	}
	must(t, runRingExchange(ctx, j))
	_, err = j.Endpoint(ctx, 1)
	expectError(t, err, ucp.ErrInvalid, "no rank 1")
	must(t, errors.Join(j.Barrier(ctx), j.Finish(ctx), j.Close()))
}

func TestEndpointsAreConnectedOnFirstUse(t *testing.T) {
	ctx, jobs := testContext(t), joinAll(t, jobOf(5))
	connected := func(j *Job) (n int) {
		for _, count := range j.Worker().Gauges().Endpoints {
			n += count
		}
		return n
	}
	if n := connected(jobs[0]); n != 0 {
		t.Errorf("Join made %d endpoints", n)
	}
	must(t, errors.Join(runOnAllJobs(jobs, func(j *Job) error { return runRingExchange(ctx, j) })...))
	if n := connected(jobs[0]); n != 2 {
		t.Errorf("a rank with two peers has %d endpoints", n)
	}
	endpoints, err := jobs[3].Endpoints(ctx)
	must(t, err)
	var ranks []int
	for _, ep := range endpoints {
		if rank, ok := jobs[3].RankOf(ep); ok {
			ranks = append(ranks, rank)
		}
	}
	if diff := cmp.Diff([]int{0, 1, 2, 3, 4}, ranks); diff != "" {
		t.Errorf("the ranks of all endpoints (-expected +got):\n%s", diff)
	}
	must(t, errors.Join(runOnAllJobs(jobs, func(j *Job) error { return j.Finish(ctx) })...))
}

func TestDialedEndpointHasNoRank(t *testing.T) {
	ctx, jobs := testContext(t), joinAll(t, jobOf(2))
	l, err := jobs[0].Worker().Listen(newRoot())
	must(t, err)
	ep, err := jobs[1].Worker().Dial(ctx, l.Addr().String())
	must(t, err)
	for _, ep := range []*ucp.Endpoint{ep, nil} {
		if rank, ok := jobs[1].RankOf(ep); ok {
			t.Errorf("%v is taken for rank %d", ep, rank)
		}
	}
}

func TestNoRankPassesABarrierEarly(t *testing.T) {
	ctx, jobs := testContext(t), joinAll(t, jobOf(4))
	var entered atomic.Int64
	must(t, errors.Join(runOnAllJobs(jobs, func(j *Job) error {
		for round := int64(1); round <= 20; round++ {
			entered.Add(1)
			if err := j.Barrier(ctx); err != nil {
				return err
			}
			if n := entered.Load(); n < 4*round {
				t.Errorf("rank %d passed barrier %d after %d entries", j.Rank(), round, n)
			}
		}
		return nil
	})...))
}

func TestAFinishingSingleOwnerStillServes(t *testing.T) {
	config := jobOf(2)
	config.Worker.SingleOwner, config.Context.Transports = true, "tcp"
	ctx, jobs := testContext(t), joinAll(t, config)
	region, err := jobs[0].Context().Register(ucp.Bytes([]byte("served")), ucp.RegionConfig{Access: ucp.RemoteRead})
	must(t, err)
	packed, got := region.Key(), make([]byte, 6)
	finished := make(chan error, 1)
	go func() { finished <- jobs[0].Finish(ctx) }()
	ep, err := jobs[1].Endpoint(ctx, 0)
	must(t, err)
	key, err := ep.Import(packed)
	must(t, err)
	must(t, errors.Join(key.Get(ctx, 0, got), jobs[1].Finish(ctx), <-finished))
	if string(got) != "served" {
		t.Errorf("got %q", got)
	}
}

func expectMissing(t *testing.T, err error, ranks ...int) {
	t.Helper()
	missing, ok := errors.AsType[*MissingError](err)
	if !ok || !cmp.Equal(ranks, missing.Ranks) || !errors.Is(err, ucp.ErrUnreachable) {
		t.Errorf("got %v, expected ranks %v missing", err, ranks)
	}
}

func TestABarrierNamesTheRanksThatAreLate(t *testing.T) {
	ctx, jobs := testContext(t), joinAll(t, jobOf(4))
	short, cancel := context.WithTimeout(ctx, time.Millisecond)
	defer cancel()
	err := jobs[1].Barrier(short)
	expectMissing(t, err, 0, 2, 3)
	expectError(t, err, context.DeadlineExceeded, "gocx: rank 1 of 4: barrier: ranks 0, 2-3 did not arrive")
	for _, j := range jobs {
		expectMissing(t, j.Barrier(ctx), 0, 2, 3)
	}
}

func TestFinishNamesARankThatHasLeft(t *testing.T) {
	for leaver, text := range map[int]string{0: "rank 0 has left", 2: "rank 2 has left"} {
		ctx, jobs := testContext(t), joinAll(t, jobOf(3))
		must(t, jobs[leaver].Close())
		for _, j := range slices.Delete(jobs, leaver, leaver+1) { // rank 0 is gone before rank 1 asks
			expectError(t, j.Finish(ctx), ucp.ErrPeerLost, text)
		}
	}
}

func TestARootThatNeverListensIsNamed(t *testing.T) {
	config := jobOf(2)
	config.Timeout = 20 * time.Millisecond
	_, err := startJoin(testContext(t), t, config, 1)()
	expectMissing(t, err, 0)
	expectError(t, err, context.DeadlineExceeded, config.Root)
}

func TestRankZeroNamesThoseWhoNeverArrive(t *testing.T) {
	config := jobOf(3)
	ctx, cancel := context.WithCancel(testContext(t))
	result := startJoin(ctx, t, config, 0)
	connectBootstrap(t, config, 1) // so it is listening
	cancel()
	_, err := result()
	expectMissing(t, err, 1, 2)
	expectError(t, err, ucp.ErrCanceled, "ranks 1-2 did not arrive")
}

// connectBootstrap takes a rank to the coordinator, without registering it.
func connectBootstrap(t *testing.T, config Config, rank int) *bootstrap {
	config.Rank = rank
	p, err := readLaunchInfo(config)
	must(t, err)
	c, err := ucp.Open(ucp.Config{})
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	m, err := openBootstrap(testContext(t), c, nil, p, nil)
	must(t, err)
	return m
}

// registerRank has the coordinator count m in. Requests are handled in order, so the second one's refusal shows it.
func registerRank(t *testing.T, m *bootstrap) {
	arrival := request{Verb: verbJoin, Rank: m.rank, Size: m.size, Worker: workerInfo{ID: 1}}
	must(t, m.coordinator.SendMessage(testContext(t), requestID, nil, seal(m.messageCipher, arrival)))
	_, err := m.sendRequest(testContext(t), arrival)
	expectError(t, err, ucp.ErrInvalid, "out of sequence")
}

func TestAnyRanksDeadlineNamesTheMissing(t *testing.T) {
	config := jobOf(5)
	registerRank(t, connectBootstrap(t, config, 0))
	registerRank(t, connectBootstrap(t, config, 3))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := connectBootstrap(t, config, 1).exchangeAddresses(ended, workerInfo{ID: 1})
	expectMissing(t, err, 2, 4)
	_, err = startJoin(testContext(t), t, config, 2)()
	expectError(t, err, ucp.ErrUnreachable, "ranks 2, 4 did not arrive before another rank timed out or was canceled")
}

func TestOnlyTheJobsOwnRanksAreAdmitted(t *testing.T) {
	ctx, config := testContext(t), jobOf(3)
	root := startJoin(ctx, t, config, 0)
	wrongSecret, larger := config, config
	wrongSecret.Secret, larger.Size = "another secret", 4
	_, err := startJoin(ctx, t, wrongSecret, 1)()
	expectError(t, err, ucp.ErrDenied, "secret")
	_, err = startJoin(ctx, t, larger, 3)()
	expectError(t, err, ucp.ErrInvalid, "its job has 3 ranks, not 4")

	first := connectBootstrap(t, config, 1)
	registerRank(t, first)
	_, err = startJoin(ctx, t, config, 1)()
	expectError(t, err, ucp.ErrInvalid, "rank 1 is taken")

	// Once that one has gone, another may take its rank.
	must(t, first.worker.Close())
	waitUntil(t, "the rank to be free", func() bool {
		m := connectBootstrap(t, config, 1)
		arrival := request{Verb: verbJoin, Rank: 1, Size: 3, Worker: workerInfo{ID: 2}}
		must(t, m.coordinator.SendMessage(ctx, requestID, nil, seal(m.messageCipher, arrival)))
		a, _ := m.sendRequest(ctx, arrival)
		return a.Refusal == "the request is out of sequence"
	})
	last, err := startJoin(ctx, t, config, 2)()
	must(t, err)
	if id := last.workerInfos[1].ID; id != 2 {
		t.Errorf("rank 1 has the address of worker %d", id)
	}
	_, err = root()
	must(t, err)
}

// A rank that joins its next job at once must not connect to this one's coordinator.
func TestRootClosesBeforeAnyRankIsReleased(t *testing.T) {
	ctx, config := testContext(t), jobOf(2)
	registerRank(t, connectBootstrap(t, config, 0))
	j, err := startJoin(ctx, t, config, 1)()
	must(t, err)
	_, err = j.Worker().Dial(ctx, config.Root)
	expectError(t, err, ucp.ErrUnreachable, "refused")
}

func TestTLSCoversBootstrapAndJob(t *testing.T) {
	ctx, config := testContext(t), jobOf(2)
	plain := config
	config.Context.Transports, config.Context.LogLevel = "tcp", "error"
	config.Worker.TLS = ucttest.TLSConfig("job")
	config.Worker.TLS.ServerName = "job"
	root := startJoin(ctx, t, config, 0)
	_, err := startJoin(ctx, t, plain, 1)()
	expectError(t, err, ucp.ErrDenied, "TLS")
	second, err := startJoin(ctx, t, config, 1)()
	must(t, err)
	first, err := root()
	must(t, err)
	ep, err := first.Endpoint(ctx, 1)
	must(t, err)
	if ep.TLS() == nil {
		t.Error("the ranks' endpoint has no TLS")
	}
	must(t, errors.Join(runOnAllJobs([]*Job{first, second}, func(j *Job) error { return errors.Join(runRingExchange(ctx, j), j.Finish(ctx)) })...))
}

func TestListenAddress(t *testing.T) {
	for root, expected := range map[string]string{
		"job-0.svc:7000": ":7000", "10.0.0.7:7000": "10.0.0.7:7000", "[::1]:7000": "[::1]:7000", "LocalHost:7000": "LocalHost:7000",
		"/run/a:b": "/run/a:b", "@a:b": "@a:b", "nonsense": "nonsense",
	} {
		if got := listenAddress(root); got != expected {
			t.Errorf("%q gives %q, expected %q", root, got, expected)
		}
	}
}

func TestLongRankListsAreTruncated(t *testing.T) {
	ranks := []int{0, 1, 2}
	for rank := 4; rank < 100; rank += 2 {
		ranks = append(ranks, rank)
	}
	const expected = "ranks 0-2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32 and 33 others"
	if got := listRanks(ranks); got != expected {
		t.Errorf("got %s, expected %s", got, expected)
	}
}
