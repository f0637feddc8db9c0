package devicetest

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucp"
)

// newBufferAfterStream returns memory that a stream is about to fill with data, and the Buffer that waits for that.
func (f *fixture) newBufferAfterStream(data []byte) (s testBuffer, finish func()) {
	s = f.newZeroedBuffer(onDevice, len(data))
	stream, finish := s.produce(data)
	s.Buffer = s.After(stream)
	return s, finish
}

func TestSendsWaitForTheirStream(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		for _, size := range []int{100, 600_001} {
			destination, next := f.newZeroedBuffer(onDevice, size), f.newZeroedBuffer(onHost, 3)
			source, finish := f.newBufferAfterStream(makePattern(1, size))
			requests := []*ucp.Request{f.receive(1, destination.Buffer), f.receive(1, next.Buffer), f.send(1, source.Buffer), f.send(1, ucp.Bytes([]byte("end")))}
			f.pollBriefly()
			finish()
			f.expectSuccess(requests...)
			f.expectContents(destination, makePattern(1, size))
			f.expectContents(next, []byte("end"))
		}
	})
}

func TestActiveMessagesStayBehindOneThatWaits(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		arrived := make(chan string, 2)
		f.b.SetHandler(1, func(m *ucp.Message) { arrived <- string(m.Data) })
		source, finish := f.newBufferAfterStream([]byte("first"))
		first := start(func(q *ucp.Request) { f.ab.StartSendMessage(q, 1, nil, source.Buffer) })
		second := start(func(q *ucp.Request) { f.ab.StartSendMessage(q, 1, nil, ucp.Bytes([]byte("second"))) })
		other := f.send(1, ucp.Buffer{}) // tagged messages do not wait for them
		f.expectSuccess(f.receive(1, ucp.Buffer{}), other)
		finish()
		f.waitUntil(func() bool { return len(arrived) == 2 })
		if diff := cmp.Diff([]string{"first", "second"}, []string{<-arrived, <-arrived}); diff != "" {
			f.Errorf("(-expected +got):\n%s", diff)
		}
		f.expectSuccess(first, second)
	})
}

func TestReceivesWaitForTheirStream(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		for _, size := range []int{100, 70_000, 600_001} {
			source := f.newBuffer(onHost, makePattern(1, size))
			for _, receive := range []func(ucp.Buffer) (received, sent *ucp.Request){
				func(b ucp.Buffer) (_, _ *ucp.Request) { return f.receive(1, b), f.send(1, source.Buffer) },
				func(b ucp.Buffer) (_, _ *ucp.Request) { return f.readFull(b), f.write(source.Buffer) },
			} {
				destination, finish := f.newBufferAfterStream(makePattern(2, size))
				received, sent := receive(destination.Buffer)
				f.pollBriefly()
				finish()
				f.expectSuccess(received, sent)
				f.expectContents(destination, makePattern(1, size))
			}
		}
	})
}

func TestAccessesWaitForTheirStream(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		target := f.newZeroedBuffer(onDevice, 70_000)
		_, key := f.registerAndImport(target)
		source, finish := f.newBufferAfterStream(makePattern(1, 70_000))
		putRequest, flushed := put(key, 0, source.Buffer), start(f.ab.StartFlush)
		f.pollBriefly()
		finish()
		f.expectSuccess(flushed, putRequest)
		f.expectContents(target, makePattern(1, 70_000))

		destination, finish := f.newBufferAfterStream(makePattern(2, 70_000))
		getRequest := get(key, 0, destination.Buffer)
		f.pollBriefly()
		finish()
		f.expectSuccess(getRequest)
		f.expectContents(destination, makePattern(1, 70_000))
	})
}

// expectWakeupByStream takes a source of makePattern(1, 5000), whose stream goes on once finish is called.
func (f *fixture) expectWakeupByStream(source testBuffer, finish func()) {
	destination := f.newZeroedBuffer(onHost, 5000)
	// Only the loop's tick, after a second, could mask a lost wake-up.
	defer time.AfterFunc(50*time.Millisecond, finish).Stop()
	startTime := time.Now()
	f.must(f.a.Copy(f.ctx, destination.Buffer, source.Buffer))
	f.expectContents(destination, makePattern(1, 5000))
	if elapsed := time.Since(startTime); readCounter(f.a, "parks") == 0 || elapsed > 900*time.Millisecond {
		f.Errorf("the copy took %v and %d parks", elapsed, readCounter(f.a, "parks"))
	}
}

func TestEndingWhatWaitsForAStream(t *testing.T) {
	ends := map[string]func(*fixture, []*ucp.Request){
		"cancel": func(_ *fixture, requests []*ucp.Request) {
			for _, request := range requests {
				request.Cancel()
			}
		},
		"close": func(f *fixture, _ []*ucp.Request) {
			abort(f.ab)
			abort(f.ba)
			f.must(f.b.Close())
		},
	}
	for name, end := range ends {
		t.Run(name, func(t *testing.T) {
			runWithManualProgress(t, func(f *fixture) {
				_, key := f.registerAndImport(f.newZeroedBuffer(onDevice, 100))
				s, finish := f.newBufferAfterStream(makePattern(1, 100))
				f.expectSuccess(f.send(1, ucp.Bytes(makePattern(1, 100))), f.write(ucp.Bytes(makePattern(1, 100))))
				requests := []*ucp.Request{f.send(2, s.Buffer), put(key, 0, s.Buffer), get(key, 0, s.Buffer), f.readFull(s.Buffer), f.receive(1, s.Buffer)}
				f.progress(30)
				end(f, requests)
				for i, request := range requests {
					if !request.Done() {
						f.Errorf("request %d is still in progress", i)
					}
				}
				finish()
				f.pollBriefly()
			})
		})
	}
}
