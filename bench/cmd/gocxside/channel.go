package main

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
)

// The channels of contiguous messages: tags, synchronous sends, probes, byte streams and the event loop.
var channelWorkloads = slices.Concat(
	newChannelWorkloads("tag", wordSize, (*side).useTags),
	newChannelWorkloads("sync", wordSize, (*side).useSync),
	newChannelWorkloads("probe", wordSize, (*side).useProbe),
	newChannelWorkloads("stream", wordSize, (*side).useStream),
	newChannelWorkloads("epoll", wordSize, (*side).useEpoll),
)

func (s *side) useTags() channel {
	return channel{
		send:        func(r *ucp.Request, slot int) { s.ep.StartSend(r, dataTag, s.local[slot]) },
		recv:        func(r *ucp.Request, slot int) { s.worker.StartRecv(r, data, s.local[slot]) },
		waitRequest: s.waitRequest,
		stamp:       func(slot, seq int) { stamp(s.buffers[slot], s.touchEnd, seq) },
		verify:      func(slot, seq int) { verify(s.buffers[slot], s.touchEnd, seq) },
	}
}

func (s *side) useSync() channel {
	c := s.useTags()
	c.send = func(r *ucp.Request, slot int) { s.ep.StartSendSync(r, dataTag, s.local[slot]) }
	return c
}

func (s *side) useProbe() channel {
	c := s.useTags()
	c.recv = func(r *ucp.Request, slot int) {
		claim, err := s.worker.Claim(s.ctx, nil, data)
		check(err)
		if claim.Length != s.size {
			fail(errWrongData)
		}
		claim.StartRecv(r, s.local[slot])
	}
	return c
}

func (s *side) useStream() channel {
	c, stream := s.useTags(), s.ep.Stream()
	c.send = func(r *ucp.Request, slot int) { stream.StartWrite(r, s.local[slot]) }
	c.recv = func(r *ucp.Request, slot int) { stream.StartReadFull(r, s.local[slot]) }
	return c
}

// useEpoll sleeps as soon as the worker has nothing to do.
func (s *side) useEpoll() channel {
	descriptor, err := s.worker.Descriptor()
	check(err)
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	check(err)
	check(unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, descriptor, &unix.EpollEvent{Events: unix.EPOLLIN}))
	c, events := s.useTags(), make([]unix.EpollEvent, 1)
	c.waitRequest = func(r *ucp.Request) {
		for !r.Done() {
			if s.worker.Progress() > 0 || !s.worker.Arm() {
				continue
			}
			if _, err := unix.EpollWait(epoll, events, -1); err != nil && !errors.Is(err, unix.EINTR) {
				fail(err)
			}
		}
		s.waitRequest(r)
	}
	return c
}
